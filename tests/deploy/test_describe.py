import pytest

from odtk.deploy.describe import describe_new_export
from odtk.deploy.plan import plan_export
from odtk.deploy.settings import ExportSettings
from odtk.spec import Category, InputSpec, ModelSpec, Resolution
from tests.exports import TINY_CHECKPOINT


def describe(out, given, **settings):
    spec = ModelSpec("small", (), (Category(1, "a"),), given)
    return describe_new_export(spec, plan_export(TINY_CHECKPOINT, out, ExportSettings(**settings)))


@pytest.mark.parametrize(
    ("training_size", "export_size"),
    [((480, 640), (480, 640)), ((12800, 12800), (2048, 2048)), ((96, 20000), (96, 2048)), ((1088, 3200), (1088, 3200))],
)
def test_the_default_size_holds_the_training_images_or_else_a_tile(tmp_path, training_size, export_size):
    assert describe(tmp_path / "a.onnx", InputSpec(training_size)).height_width == export_size


@pytest.mark.parametrize(
    ("given", "scale"),
    [
        (InputSpec((256, 256), scale=0.5), 0.5),
        (InputSpec((256, 256)), 1),
        (InputSpec((896, 1408), resize=800, max_size=1333), 1333 / 1920),
    ],
)
def test_deepstream_scales_a_frame_as_the_model_does(tmp_path, given, scale):
    width, height = describe(tmp_path, given, to="deepstream").size
    assert min(width / 1920, height / 1080) == pytest.approx(scale, rel=0.01)


@pytest.mark.parametrize("frame", [(1920, 1080), (1280, 720), (4000, 3000), (640, 480)])
def test_deepstream_brings_any_frame_to_the_size_of_the_training_photos(tmp_path, frame):
    side = (640 * 480) ** 0.5
    given = InputSpec((480, 640), resolution=Resolution(side=side, side_range=(side, side), sharpness=0))
    width, height = describe(tmp_path, given, to="deepstream").size
    scale = min(width / frame[0], height / frame[1])
    assert scale * (frame[0] * frame[1]) ** 0.5 == pytest.approx(side, rel=0.05)
