import numpy as np
import pytest

from odtk.detections import Detections
from odtk.images import read_image, write_image
from odtk.inference.job.pictures import PictureWriter, is_earlier_output


def objects(count, name="car"):
    return Detections(np.tile([8.0, 8, 6, 4, 0], (count, 1)), np.full(count, 0.9), np.zeros(count, int), (name,))


@pytest.fixture
def image(tmp_path):
    write_image(tmp_path / "a.png", np.zeros((16, 16, 3), np.uint8))
    return tmp_path / "a.png"


def test_every_image_gets_files_of_its_own_whatever_its_name(image, tmp_path):
    names = ["車" * 82 + "1.jpg", "車" * 82 + "2.jpg", "a:b.jpg", "a_b.jpg", "c.jpg", "c.png", "C.png"]
    writer = PictureWriter(names, [image] * len(names), tmp_path / "draw", tmp_path / "crops")
    for index in range(len(names)):
        writer.save(index, objects(1, "船" * 100))
    for folder in ("draw", "crops"):
        assert len({path.name.casefold() for path in (tmp_path / folder).iterdir()}) == len(names)


def test_earlier_crops_go_unless_they_are_inputs(image, tmp_path):
    crops = tmp_path / "crops"
    PictureWriter(["a.png"], [image], None, crops).save(0, objects(3))
    kept = crops / "a_crop0003_car.png"
    assert is_earlier_output(kept, None, crops) and not is_earlier_output(kept, crops, None)
    PictureWriter(["a.png", kept.name], [image, kept], None, crops).save(0, objects(1))
    assert sorted(path.name for path in crops.iterdir()) == ["a_crop0001_car.png", kept.name]


def test_files_that_odtk_did_not_write_are_neither_replaced_nor_deleted(image, tmp_path):
    theirs = [tmp_path / name for name in ("a_boxes.jpg", "a_crop0001_car.png", "a_crop0002_car.png")]
    for path in theirs:
        path.write_text("the user's")
    PictureWriter(["a.png"], [image], tmp_path, tmp_path).save(0, objects(1))
    assert [path.read_text() for path in theirs] == ["the user's"] * 3
    assert read_image(tmp_path / "a_boxes_2.jpg").shape == (16, 16, 3)


def test_crops_that_png_cannot_hold_are_tiff(tmp_path):
    pixels = np.random.default_rng(0).integers(-500, 500, (16, 16, 5), np.int16)
    write_image(tmp_path / "a.tif", pixels)
    PictureWriter(["a.tif"], [tmp_path / "a.tif"], None, tmp_path).save(0, objects(1))
    np.testing.assert_array_equal(read_image(tmp_path / "a_crop0001_car.tif"), pixels[6:10, 5:11], strict=True)
