"""Smallest enclosing rectangles. Four corners need only NumPy, so that commands which read labels start fast."""

import numpy as np

from odtk.errors import OdtkError
from odtk.geometry._kernels import kernels
from odtk.geometry.arrays import Array, as_floats, check_finite, same_kind, to_numpy

_QUADS_PER_CHUNK = 2048  # so that the temporaries stay in the processor's cache
# A smallest rectangle has a side along an edge of the hull: for four points, one of their sides or diagonals.
_FROM, _TO = [0, 1, 2, 3, 0, 1], [1, 2, 3, 0, 2, 3]
_FIRST_EDGE_ADVANTAGE = 1e-9  # relative, in area, so that the first edge wins a tie


def _cos_sin(dx: np.ndarray, dy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosine and sine of each direction; +x where it has no length."""
    length = np.sqrt(dx * dx + dy * dy)
    no_length = length == 0
    length += no_length
    return (dx + no_length) / length, dy / length


def _fit_quads(quads: np.ndarray) -> np.ndarray:
    """(N, 4, 2) -> (N, 5), in float64."""
    x, y = np.ascontiguousarray(quads.transpose(2, 1, 0), np.float64)  # each (4, N)
    origin_x, origin_y = x[0], y[0]
    x, y = x - origin_x, y - origin_y
    cos, sin = _cos_sin(x[_TO] - x[_FROM], y[_TO] - y[_FROM])  # each (6, N)
    along, across = x[:, None] * cos + y[:, None] * sin, y[:, None] * cos - x[:, None] * sin
    area = (along.max(0) - along.min(0)) * (across.max(0) - across.min(0))
    area[0] *= 1 - _FIRST_EDGE_ADVANTAGE
    best = area.argmin(0), np.arange(len(quads))
    cos, sin = cos[best], sin[best]

    # Of the four directions of its sides, take the nearest to the first edge or, where that has no length, the one at a
    # right angle to the second edge.
    no_length = (x[1] == 0) & (y[1] == 0)
    front_x, front_y = np.where(no_length, y[2], x[1]), np.where(no_length, -x[2], y[1])
    front_along, front_across = front_x * cos + front_y * sin, front_y * cos - front_x * sin
    swap_sides = np.abs(front_across) > np.abs(front_along)
    sign = np.where(np.where(swap_sides, front_across, front_along) < 0, -1.0, 1.0)
    cos, sin = sign * np.where(swap_sides, -sin, cos), sign * np.where(swap_sides, cos, sin)

    along, across = x * cos + y * sin, y * cos - x * sin
    left, right, top, bottom = along.min(0), along.max(0), across.min(0), across.max(0)
    u, v = (left + right) / 2, (top + bottom) / 2
    theta = np.arctan2(sin, cos)
    theta = np.where(theta == np.pi, -np.pi, theta + 0.0)
    return np.stack([origin_x + u * cos - v * sin, origin_y + u * sin + v * cos, right - left, bottom - top, theta], -1)


def from_corners(quads: Array) -> Array:
    """(..., 4, 2) -> (..., 5): the smallest rectangle around each four points, in any order.

    w lies along the direction nearest to the first edge and theta is in [-pi, pi), so this undoes `to_corners`,
    heading included.
    """
    quads = as_floats(quads, "quads", (..., 4, 2))
    check_finite(quads, "quads")
    flat = to_numpy(quads).reshape(-1, 4, 2)
    boxes = np.empty((len(flat), 5), flat.dtype)
    for start in range(0, len(flat), _QUADS_PER_CHUNK):
        boxes[start : start + _QUADS_PER_CHUNK] = _fit_quads(flat[start : start + _QUADS_PER_CHUNK])
    return same_kind(boxes.reshape(*quads.shape[:-2], 5), quads)


def min_rectangle(points: Array) -> Array:
    """(K, 2) -> (5,): the smallest rectangle around the points, with w >= h and theta in [-pi/2, pi/2)."""
    points = as_floats(points, "points", ("K", 2))
    if not len(points):
        raise OdtkError("a rectangle needs at least one point to enclose")
    box, valid = kernels("calipers").min_rectangle(to_numpy(points))
    if not valid:
        check_finite(points, "points")
    return same_kind(box, points)
