"""Smallest enclosing rectangles, in plain NumPy so that commands which only read labels start fast."""

import numpy as np

from odtk.errors import OdtkError
from odtk.geometry.arrays import Array, check_finite, floats, like, to_numpy

_CHUNK = 2048  # quadrilaterals at a time, so that the temporaries stay in the processor's cache
# A smallest rectangle has a side along an edge of the hull: for four points, one of their sides or diagonals.
_FROM, _TO = [0, 1, 2, 3, 0, 1], [1, 2, 3, 0, 2, 3]


def _unit(dx: np.ndarray, dy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosine and sine of each direction; +x where it has no length."""
    length = np.sqrt(dx * dx + dy * dy)
    none = length == 0
    length += none
    return (dx + none) / length, dy / length


def _fit_quads(quads: np.ndarray) -> np.ndarray:
    x, y = np.ascontiguousarray(quads.transpose(2, 1, 0), np.float64)  # each (4, N)
    origin_x, origin_y = x[0], y[0]
    x, y = x - origin_x, y - origin_y
    cos, sin = _unit(x[_TO] - x[_FROM], y[_TO] - y[_FROM])  # each (6, N)
    along, across = x[:, None] * cos + y[:, None] * sin, y[:, None] * cos - x[:, None] * sin
    area = (along.max(0) - along.min(0)) * (across.max(0) - across.min(0))
    area[0] *= 1 - 1e-9  # the first edge wins a tie
    best = area.argmin(0), np.arange(len(quads))
    cos, sin = cos[best], sin[best]

    # Take the quarter turn nearest to the first edge or, where that has no length, square to the second.
    none = (x[1] == 0) & (y[1] == 0)
    front_x, front_y = np.where(none, y[2], x[1]), np.where(none, -x[2], y[1])
    ahead, aside = front_x * cos + front_y * sin, front_y * cos - front_x * sin
    turn = np.abs(aside) > np.abs(ahead)
    sign = np.where(np.where(turn, aside, ahead) < 0, -1.0, 1.0)
    return _enclose(x, y, sign * np.where(turn, -sin, cos), sign * np.where(turn, cos, sin), origin_x, origin_y)


def _enclose(
    x: np.ndarray, y: np.ndarray, cos: np.ndarray, sin: np.ndarray, origin_x: np.ndarray, origin_y: np.ndarray
) -> np.ndarray:
    """The boxes with these directions around points that run down the first axis, measured from an origin."""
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
    quads = floats(quads, "quads", (..., 4, 2))
    check_finite(quads, "quads")
    flat = to_numpy(quads).reshape(-1, 4, 2)
    boxes = np.empty((len(flat), 5), flat.dtype)
    for start in range(0, len(flat), _CHUNK):
        boxes[start : start + _CHUNK] = _fit_quads(flat[start : start + _CHUNK])
    return like(boxes.reshape(*quads.shape[:-2], 5), quads)


def _hull(points: np.ndarray) -> np.ndarray:
    """The convex hull by Andrew's monotone chain, turning from +x toward +y."""
    ordered = points[np.lexsort(points.T[::-1])].tolist()
    hull: list[list[float]] = []
    for run in (ordered, ordered[::-1]):
        chain: list[list[float]] = []
        for x, y in run:
            while len(chain) > 1:
                (x0, y0), (x1, y1) = chain[-2:]
                if (x1 - x0) * (y - y0) > (y1 - y0) * (x - x0):
                    break
                chain.pop()
            chain.append([x, y])
        hull += chain[:-1]
    return np.array(hull or ordered)


def min_rectangle(points: Array) -> Array:
    """(K, 2) -> (5,): the smallest rectangle around the points, with w >= h and theta in [-pi/2, pi/2)."""
    points = floats(points, "points", ("K", 2))
    if not len(points):
        raise OdtkError("a rectangle needs at least one point to enclose")
    check_finite(points, "points")
    given = to_numpy(points)
    origin = given[0].astype(np.float64)
    x, y = _hull(given - origin).T
    cos, sin = _unit(np.roll(x, -1) - x, np.roll(y, -1) - y)

    # Rotating calipers: the farthest vertex in a direction is where the edges turn past a quarter turn from it.
    angles = np.arctan2(sin, cos)
    order = np.argsort(angles, kind="stable")
    quarters = (angles + np.pi / 2 * np.arange(4)[:, None] + np.pi) % (2 * np.pi) - np.pi
    touching = order[np.searchsorted(angles[order], quarters) % len(order)]
    areas = _enclose(x[touching], y[touching], cos, sin, *origin)[:, 2:4].prod(1)
    best = areas.argmin()
    box = _enclose(x, y, cos[best], sin[best], *origin)
    if box[2] < box[3]:
        box[2:] = box[3], box[2], box[4] + np.pi / 2
    box[4] = (box[4] + np.pi / 2) % np.pi - np.pi / 2
    return like(box.astype(given.dtype), points)
