"""IoU of convex polygons by Sutherland-Hodgman clipping."""

from typing import Any

import numpy as np

from odtk.errors import OdtkError
from odtk.geometry._kernels.jit import inline, kernel

_FINEST_PRECISION = 1e-12  # float64 corners have usually been through some arithmetic
_ROUNDINGS_ALLOWED = 8  # in the test for convexity


@inline
def _clip(points: Any, count: int, x: float, y: float, dx: float, dy: float, out: Any) -> int:
    """Keep the part of a polygon that lies on the inner side of the line through (x, y) along (dx, dy)."""
    kept = 0
    x0, y0 = points[count - 1, 0], points[count - 1, 1]
    depth0 = dx * (y0 - y) - dy * (x0 - x)
    for k in range(count):
        x1, y1 = points[k, 0], points[k, 1]
        depth1 = dx * (y1 - y) - dy * (x1 - x)
        if (depth0 < 0) != (depth1 < 0) and kept < len(out):
            t = depth0 / (depth0 - depth1)
            out[kept, 0], out[kept, 1] = x0 + t * (x1 - x0), y0 + t * (y1 - y0)
            kept += 1
        if depth1 >= 0 and kept < len(out):
            out[kept, 0], out[kept, 1] = x1, y1
            kept += 1
        x0, y0, depth0 = x1, y1, depth1
    return kept


@kernel
def _intersect(a: Any, b: Any, a_bounds: Any, b_bounds: Any, points: Any, spare: Any, out: Any) -> None:
    """Clip each of `a` by every edge of each of `b`, and add the area that is left to `out`."""
    for i in range(len(a)):
        origin_x, origin_y = a[i, 0, 0], a[i, 0, 1]  # measuring from here keeps the digits of far-off polygons
        for j in range(len(b)):
            apart = False
            for axis in range(2):
                apart |= (a_bounds[i, axis] >= b_bounds[j, axis + 2]) | (b_bounds[j, axis] >= a_bounds[i, axis + 2])
            if apart:
                continue
            count = a.shape[1]
            for k in range(count):
                points[k, 0], points[k, 1] = a[i, k, 0] - origin_x, a[i, k, 1] - origin_y
            for k in range(b.shape[1]):
                x, y = b[j, k - 1, 0], b[j, k - 1, 1]
                count = _clip(points, count, x - origin_x, y - origin_y, b[j, k, 0] - x, b[j, k, 1] - y, spare)
                points, spare = spare, points
            for k in range(count):
                before = k - 1 if k else count - 1
                out[i, j] += (points[before, 0] * points[k, 1] - points[k, 0] * points[before, 1]) / 2


def _cross(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]


def _prepare(polygons: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The polygons all wound one way, their axis-aligned bounds and their areas."""
    precision = max(np.finfo(polygons.dtype).eps, _FINEST_PRECISION)
    polygons = polygons.astype(np.float64, order="C")
    local = polygons - polygons[:, :1]
    areas = _cross(local, np.roll(local, -1, 1)).sum(1) / 2
    polygons[areas < 0] = polygons[areas < 0, ::-1]
    bounds = np.concatenate([polygons.min(1), polygons.max(1)], 1)

    # Convex means that no corner lies outside any edge, by more than the input's rounding.
    edges = np.roll(polygons, -1, 1) - polygons
    tolerance = _ROUNDINGS_ALLOWED * precision * np.abs(bounds).max(1) * (bounds[:, 2:] - bounds[:, :2]).max(1)
    for k in range(polygons.shape[1]):
        concave = _cross(edges[:, k, None], polygons - polygons[:, k, None]).min(1) < -tolerance
        if concave.any():
            raise OdtkError(f"{name}[{concave.argmax()}] is not convex, or its corners are not in order around it")
    return polygons, bounds, np.abs(areas)


def matrix(a: np.ndarray, b: np.ndarray, over_union: bool) -> np.ndarray:
    (a, a_bounds, a_areas), (b, b_bounds, b_areas) = _prepare(a, "a"), _prepare(b, "b")
    result = np.zeros((len(a), len(b)))
    # Each clip adds one corner, or a few more where rounding makes an edge cross the line again.
    points, spare = np.zeros((2, 4 * (a.shape[1] + b.shape[1]), 2))
    _intersect(a, b, a_bounds, b_bounds, points, spare, result)
    rows, columns = pairs = np.nonzero(result)
    area = result[pairs].clip(0, np.minimum(a_areas[rows], b_areas[columns]))
    denominator = a_areas[rows] + (b_areas[columns] - area) * over_union
    result[pairs] = area / np.where(area > 0, denominator, 1)
    return result
