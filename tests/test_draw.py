import numpy as np
import pytest

from odtk.detections import Detections
from odtk.draw import colour_of, draw_boxes, draw_detections
from odtk.errors import OdtkError

BLACK = np.zeros((120, 160, 3), np.uint8)


def centroid(picture):
    ink = picture.sum(2, float)
    y, x = np.indices(ink.shape) + 0.5
    return np.array([(ink * x).sum(), (ink * y).sum()]) / ink.sum()


@pytest.mark.parametrize("seed", range(10))
def test_outlines_are_placed_to_a_fraction_of_a_pixel(seed):
    box = np.random.default_rng(seed).uniform((70, 50, 40, 20, -3), (90, 70, 70, 40, 3), (1, 5))
    assert centroid(draw_boxes(BLACK, box)) == pytest.approx(box[0, :2], abs=0.15)
    assert not BLACK.any()


@pytest.mark.parametrize("theta", [0, 1, 3, -2])
def test_the_front_is_marked(theta):
    box = np.array([[80, 60, 60, 24, theta]])
    mark = draw_boxes(BLACK, box, heading=True).astype(int) - draw_boxes(BLACK, box)
    assert centroid(mark) == pytest.approx((80 + 33 * np.cos(theta), 60 + 33 * np.sin(theta)), abs=1.5)


def test_each_class_has_its_colour():
    picture = draw_boxes(BLACK, np.array([[30.5, 60, 20, 20, 0], [100.5, 60, 20, 20, 0]]), [0, 1])
    assert picture[60, [20, 90]] == pytest.approx(np.array([colour_of(0), colour_of(1)]), rel=0.15)
    assert colour_of(0) != colour_of(1)


def test_boxes_outside_the_picture_leave_no_mark():
    assert not draw_boxes(BLACK, np.array([[-500, 60, 20, 20, 1], [1e12, 0, 5, 5, 0]]), captions=["a", "b"]).any()


@pytest.mark.parametrize("count", [0, 1, 40])
def test_captions_never_hide_the_picture(count):
    boxes = np.random.default_rng(0).uniform((0, 0, 20, 10, 0), (160, 120, 30, 12, 3), (count, 5))
    found = Detections(boxes, np.full(count, 0.9), np.zeros(count, int), ("Käfer",))
    written = (draw_detections(BLACK, found) != draw_boxes(BLACK, boxes)).any(2).mean()
    assert written < 0.06 and (written > 0) == (count > 0)


def test_a_picture_that_is_not_rgb_is_refused():
    with pytest.raises(OdtkError, match="uint8"):
        draw_boxes(BLACK[..., 0], np.zeros((1, 5)))
