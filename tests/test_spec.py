import msgspec
import pytest

from odtk.spec import InputSpec, Resolution, Size


@pytest.mark.parametrize(
    "fields",
    [{"scale": 0}, {"scale": 10_000}, {"resize": 0}, {"multiple": 0}, {"std": [0, 1, 1]}, {"mean": []}, {"dtype": "O"}],
)
def test_stored_numbers_that_no_training_gives_are_refused(fields):
    with pytest.raises(msgspec.ValidationError, match=next(iter(fields))):
        msgspec.convert({"size": [64, 64]} | fields, InputSpec)


def test_files_store_the_height_first():
    assert msgspec.json.decode('{"size": [32, 64]}', type=InputSpec).size == Size(width=64, height=32)


def test_the_scale_follows_the_rule_of_training():
    def scale(metres=None, **resolution):
        return InputSpec((0, 0), 0.5, resolution=Resolution(600, (600, 600), 1, **resolution)).scale_for(
            1600, 900, metres
        )

    assert [scale(), scale(resized=True), scale(0.9), scale(0.9, metres_per_pixel=0.3)] == [0.5, 0.25, 0.5, 1.5]
