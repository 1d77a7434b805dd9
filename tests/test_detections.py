from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from odtk import Detections, OdtkError
from odtk.images import decode_image, write_image
from tests.blobs import paint


def one(box, heading=False):
    return Detections(np.array([box], float), np.array([0.9]), np.array([0]), ("car",), heading)


def test_moving_scaling_and_joining_keep_every_field():
    found = replace(one([10, 20, 30, 40, 0.5], heading=True), source=Path("a.jpg"))
    joined = Detections.concatenate([found.scaled(2), found.translated(1, -2), Detections.empty()])
    assert joined.boxes.tolist() == [[20, 40, 60, 80, 0.5], [11, 18, 30, 40, 0.5]]
    assert (joined.names, joined.heading, joined.source) == (("car",), True, Path("a.jpg"))
    assert found.boxes.tolist() == [[10, 20, 30, 40, 0.5]] and not len(Detections.concatenate([]))


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "float16"])
def test_types_that_opencv_lacks_are_cropped_and_drawn(dtype):
    image = np.arange(100).reshape(10, 10).astype(dtype)
    assert (one([5, 4, 6, 2, 0]).crops(image)[0][..., 0] == image[3:5, 2:8]).all()
    assert one([5, 4, 6, 2, 0]).draw(image).shape == (10, 10, 3)


def test_an_axis_aligned_crop_is_the_pixels_themselves_in_every_band():
    image = np.random.default_rng(0).integers(0, 60000, (50, 60, 6)).astype(np.uint16)
    assert (one([20, 25, 10, 30, 0]).crops(image)[0] == image[10:40, 15:25]).all()
    assert (one([20, 25, 30, 10, np.pi / 2], True).crops(image)[0] == np.rot90(image[10:40, 15:25])).all()


@pytest.mark.parametrize("theta", np.linspace(-3, 3, 7))
def test_the_front_is_on_the_right(theta):
    body, nose = [60, 60, 60, 24, theta], [60 + 22 * np.cos(theta), 60 + 22 * np.sin(theta), 16, 24, theta]
    (crop,) = one(body, True).crops(paint(120, 120, [body, nose], [(255, 0, 0), (0, 255, 0)]))
    assert crop.shape == (24, 60, 3)
    assert (crop[2:-2, 2:40, 0] > 200).all() and (crop[2:-2, 47:-2, 1] > 200).all()


def test_crops_without_a_heading_lie_on_their_long_side_and_may_leave_the_image():
    image = np.full((40, 40, 3), 255, np.uint8)
    assert one([20, 20, 10, 30, 0.3]).crops(image)[0].shape == (10, 30, 3)
    assert one([0, 20, 20, 10, 0]).crops(image)[0].mean() == 127.5
    assert not one([90, 90, 20, 10, 0]).crops(image)[0].any()


def test_a_notebook_shows_the_image_or_else_the_boxes_alone(tmp_path):
    write_image(path := tmp_path / "a.png", np.full((90, 120, 3), 200, np.uint8))
    alone = one([60, 40, 50, 20, 0.3])
    shown = decode_image(Detections(alone.boxes, alone.scores, alone.labels, source=path)[:1]._repr_jpeg_())
    assert shown.shape == (90, 120, 3) and abs(int(shown[85, 5, 0]) - 200) < 5 and shown[..., 0].min() < 150
    assert decode_image(alone._repr_jpeg_()).max() > 150 and decode_image(alone[:0]._repr_jpeg_()).max() == 0
    with pytest.raises(OdtkError, match="pass it"):
        alone.draw()


@pytest.mark.parametrize("count", [0, 30])
def test_to_supervision_and_back(count):
    supervision, rng = pytest.importorskip("supervision"), np.random.default_rng(0)
    boxes = rng.uniform((0, 0, 5, 5, -3.1), (200, 200, 50, 50, 3.1), (count, 5))
    found = Detections(boxes, np.linspace(0.9, 0.1, count), np.arange(count) % 2, ("car", "van"), True)
    theirs = found.to_supervision()
    back = Detections.from_supervision(theirs)
    assert back.boxes == pytest.approx(boxes) and (back.labels == found.labels).all() and back.heading
    assert back.names == found.names[:count]
    assert supervision.OrientedBoxAnnotator().annotate(np.zeros((200, 200, 3), np.uint8), theirs).any() == bool(count)


def test_from_axis_aligned_supervision_boxes():
    supervision = pytest.importorskip("supervision")
    found = Detections.from_supervision(supervision.Detections(np.array([[10, 20, 30, 80]])))
    assert found.boxes == pytest.approx(np.array([[20, 50, 20, 60, 0]]))
