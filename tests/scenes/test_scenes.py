from functools import partial

import numpy as np
import pytest

from odtk.formats import read_labels
from odtk.geometry import box_iou, wrap_angle
from odtk.images import read_image
from odtk.scenes import car_park, sprites, write_dataset
from odtk.scenes.paint import flat, paste
from tests.shapes import arrows, assorted, bars, squares


@pytest.mark.parametrize("seed", range(10))
def test_a_paste_covers_exactly_its_box(seed):
    x, y, w, h, theta = box = np.random.default_rng(seed).uniform((45, 45, 30, 6, -3), (55, 55, 60, 20, 3))
    canvas = np.zeros((100, 100, 3), np.float32)
    paste(canvas, flat((1, 1, 1)), box)
    ink, points = canvas[..., 0].ravel(), np.indices((100, 100))[::-1].reshape(2, -1) + 0.5
    assert ink.sum() == pytest.approx(w * h, rel=0.005)
    assert np.average(points, 1, ink) == pytest.approx((x, y), abs=0.05)
    assert np.cov([np.cos(theta), np.sin(theta)] @ points, aweights=ink) == pytest.approx(w * w / 12, rel=0.015)


@pytest.mark.parametrize("van", [False, True])
def test_vehicles_fill_their_box_and_face_forward(van):
    sprite = sprites.vehicle(van, 3)
    assert sprite[..., 3].any(0).all() and sprite[..., 3].any(1).all()
    assert sprite[:, -6:, 1].mean() > 2 * sprite[:, :6, 1].mean()  # white lamps, then red


@pytest.mark.parametrize("draw", [car_park, arrows, squares, bars, assorted])
def test_scenes_are_seeded_and_their_objects_stand_apart(draw):
    for seed in range(8):
        rgb, boxes, labels = draw(np.random.default_rng(seed))
        assert rgb.dtype == np.uint8 and len(boxes) == len(labels) > 0 and labels.max() < len(draw.names)
        assert np.triu(box_iou(boxes, boxes), 1).max() < 0.01
        assert (boxes[:, :2] > 0).all() and (boxes[:, :2] < len(rgb)).all()
    assert np.array_equal(rgb, draw(np.random.default_rng(seed))[0])


def test_a_sweep_fixes_the_angle():
    assert (bars(np.random.default_rng(0), angle=0.7)[1][:, 4] == 0.7).all()


def test_a_data_set_reads_back_with_its_headings(tmp_path):
    draw = partial(car_park, size=160)
    labels = read_labels(write_dataset(tmp_path, draw, 3, seed=5), tmp_path / "images")
    rgb, boxes, classes = draw(np.random.default_rng([5, 2]))
    rows = labels.rows_of(2)
    assert [each.name for each in labels.categories] == ["car", "van"]
    assert labels.labels[rows].tolist() == classes.tolist()
    np.testing.assert_allclose(labels.boxes[rows, :4], boxes[:, :4], atol=0.02)
    assert np.abs(wrap_angle(labels.boxes[rows, 4] - boxes[:, 4])).max() < 1e-3
    assert np.abs(read_image(tmp_path / "images" / labels.images[2].file_name).astype(int) - rgb).mean() < 5
