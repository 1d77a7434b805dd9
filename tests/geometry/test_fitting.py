import json

import numpy as np
import pytest
import shapely
import torch

from odtk import OdtkError
from odtk.geometry import from_corners, min_rectangle, to_corners, wrap_angle
from tests.geometry.samples import scattered


def check_encloses(box, points, area):
    local = (np.asarray(points) @ [1, 1j] - box[0] - 1j * box[1]) * np.exp(-1j * box[4])
    assert max(abs(local.real).max() - box[2] / 2, abs(local.imag).max() - box[3] / 2) < 1e-8
    assert box[2] * box[3] == pytest.approx(area, rel=1e-6, abs=1e-9)


def test_known_hard_cases(data):
    for case in json.loads((data.parent / "cases" / "min_rectangle.json").read_text()):
        check_encloses(min_rectangle(case["points"]), case["points"], case["area"])
        if len(case["points"]) == 4:
            check_encloses(from_corners(case["points"]), case["points"], case["area"])


@pytest.mark.parametrize("count", [3, 4, 9, 100])
@pytest.mark.parametrize("whole", [False, True])
def test_against_shapely(count, whole):
    """Whole numbers bring repeated and collinear points; four random points are often concave or crossed."""
    clouds = np.random.default_rng(0).normal(0, [4, 1], (100, count, 2))
    for points in clouds.round() if whole else clouds:
        area, box = shapely.oriented_envelope(shapely.multipoints(points)).area, min_rectangle(points)
        check_encloses(box, points, area)
        assert box[2] >= box[3]
        assert -np.pi / 2 <= box[4] < np.pi / 2
        if count == 4:
            check_encloses(from_corners(points), points, area)


def test_points_along_the_sides_of_a_rotated_rectangle():
    """Rounding dents such a hull, which misleads the calipers. Every third rectangle is a line."""
    rng = np.random.default_rng(2)
    boxes = scattered(rng, 300, 1000)
    boxes[::3, 3] = 0
    for box, corners in zip(boxes, to_corners(boxes), strict=True):
        steps = np.r_[0, rng.random(7), 1e-15][:, None, None]
        points = (corners + steps * (np.roll(corners, 1, 0) - corners)).reshape(-1, 2)
        check_encloses(min_rectangle(points), points, box[2] * box[3])


def test_a_small_rectangle_in_map_coordinates_keeps_its_digits():
    box = np.array([512_345.678, 6_123_456.789, 4.5, 0.25, 0.3])
    np.testing.assert_allclose(min_rectangle(to_corners(box)), box, rtol=0, atol=1e-7)


def test_the_result_is_of_the_points_kind_and_precision():
    points = [[0, 0], [4, 0], [4, 2], [0, 2], [1, 1]]
    for given in (np.float32(points), np.float64(points)[::-1], torch.tensor(points, dtype=torch.float32)):
        box = min_rectangle(given)
        assert (box.dtype, box.tolist()) == (given.dtype, [2, 1, 4, 2, 0])


def test_corners_round_trip_with_their_heading():
    boxes = scattered(np.random.default_rng(1), 5000, 1e4)
    boxes[::7, 3] = boxes[::7, 2]
    boxes[1::7, 2] = boxes[2::7, 3] = 0
    boxes[::5, 4] = (boxes[::5, 4] // 1) * np.pi / 2
    error = from_corners(to_corners(boxes)) - boxes
    assert max(abs(error[:, :4]).max(), abs(wrap_angle(error[:, 4])).max()) < 1e-9


def test_axis_aligned_and_degenerate_input_is_exact():
    assert from_corners(torch.tensor([[[1, 2], [5, 2], [5, 8], [1, 8]]])).tolist() == [[3, 5, 4, 6, 0]]
    assert from_corners([[3, 4]] * 4).tolist() == min_rectangle([[3, 4]]).tolist() == [3, 4, 0, 0, 0]
    assert min_rectangle([[1, 1], [1, 10], [10, 10], [10, 1]]).tolist() == [5.5, 5.5, 9, 9, 0]
    assert from_corners([]).shape == (0, 5)


def test_bad_points_are_named():
    with pytest.raises(OdtkError, match="at least one point"):
        min_rectangle([])
    for bad in ([np.nan, 0], [0, np.nan], [-np.inf, 0], [0, np.inf]):
        with pytest.raises(OdtkError, match=r"points\[1\]"):
            min_rectangle([[0, 0], bad, [0, 1]])
    with pytest.raises(OdtkError, match=r"quads must have shape \(..., 4, 2\), not \(3, 8\)"):
        from_corners(np.zeros((3, 8)))
