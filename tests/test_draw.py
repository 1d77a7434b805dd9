import numpy as np
import pytest

from odtk.draw import add_caption, colour_of, draw_boxes, draw_objects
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
    picture = draw_objects(BLACK, boxes, np.full(count, 0.9), np.zeros(count, int), ("Käfer",))
    written = (picture != draw_boxes(BLACK, boxes)).any(2).mean()
    assert written < 0.06 and (written > 0) == (count > 0)


def test_a_picture_that_is_not_rgb_is_refused():
    with pytest.raises(OdtkError, match="uint8"):
        draw_boxes(BLACK[..., 0], np.zeros((1, 5)))


def test_a_large_scene_is_drawn_smaller_in_strips(monkeypatch):
    monkeypatch.setattr("odtk.images.windows._STRIP_PIXELS", 10_000)
    image = np.zeros((403, 599, 3), np.uint8)
    image[300:, :, 2] = 200
    drawn = draw_objects(image, np.array([[300, 150, 120, 60, 0]]), np.array([0.9]), np.array([0]), max_side=200)
    assert drawn.shape == (135, 200, 3) and (drawn[100:, 150:] == (0, 0, 200)).all()
    assert drawn[59:61, 100, 1].max() > 100


def caption(text):
    picture = BLACK.copy()
    add_caption(picture, text, 0, 60, (255, 255, 255))
    return picture


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("汽车", "船舶"),
        ("くるま", "ボート"),
        ("트럭", "선박"),
        ("รถบด", "แมลง"),
        ("कमल", "नगर"),
        ("αβγ", "δεζ"),
        ("車 รถ", "車 นก"),
        ("caf\udce9", "caf\udce8"),  # file names that are not UTF-8
        ("a\0b", "a\0c"),
    ],
)
def test_names_in_any_script_can_be_told_apart(one, other):
    """A font without the letters would draw the same question marks for both."""
    assert (caption(one) != caption(other)).any()
