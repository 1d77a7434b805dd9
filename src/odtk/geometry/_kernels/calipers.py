"""The smallest rectangle around any number of points, by rotating calipers on their convex hull.

`cv2.minAreaRect` works in float32, where it gives a thin rectangle no area at all and cannot hold map coordinates.
`shapely.oriented_envelope` is exact, but slower, and its polygon would still have to be made into a box.

Points are complex numbers here: multiplying by the conjugate of a direction rotates that direction onto +x.
"""

import math
from typing import Any

import numpy as np

from odtk.geometry._kernels.jit import as_kernel_input, inline, kernel

_AREA_TOLERANCE = 1e-12  # relative: an edge that promises to save less than this is not tried


@inline
def _column_ends(points: Any, by_x: Any, out: Any) -> int:
    """Write the highest and lowest point at each x, sorted by x and then y. Returns how many, or 0 for bad points."""
    count = k = 0
    while k < len(by_x):
        x, top, bottom = points[by_x[k], 0], math.inf, -math.inf
        while True:
            y = points[by_x[k], 1]
            if not (math.isfinite(x) and math.isfinite(y)):
                return 0
            top, bottom = min(top, y), max(bottom, y)
            k += 1
            if k == len(by_x) or points[by_x[k], 0] != x:
                break
        out[count] = complex(x, top)
        count += 1
        if bottom > top:
            out[count] = complex(x, bottom)
            count += 1
    return count


@inline
def _convex_hull(points: Any, hull: Any) -> int:
    """Andrew's monotone chain over sorted points, winding from +x toward +y. Returns the number of corners."""
    size, count = 0, len(points)
    for backwards in range(2):
        fixed = size + 1  # the corners that this half of the hull cannot remove
        for k in range(count):
            point = points[count - 1 - k if backwards else k]
            while size > fixed and ((hull[size - 1] - hull[size - 2]).conjugate() * (point - hull[size - 2])).imag <= 0:
                size -= 1
            hull[size] = point
            size += 1
        size -= 1  # each half ends where the other starts
    return size


@inline
def _farthest(hull: Any, start: int, stop: int, direction: complex) -> int:
    """Walk on from corner `start`, up to `stop`, for as long as the edges lead along `direction`."""
    k = start
    while k < stop and ((hull[k + 1] - hull[k]) * direction.conjugate()).real > 0:
        k += 1
    return k


@inline
def _fit_along(points: Any, direction: complex) -> tuple[complex, float, float]:
    """The centre and sides of the rectangle around the points whose w lies along this unit direction."""
    left = right = top = bottom = 0.0
    for k in range(len(points)):
        local = (points[k] - points[0]) * direction.conjugate()
        left, right = min(left, local.real), max(right, local.real)
        top, bottom = min(top, local.imag), max(bottom, local.imag)
    return points[0] + direction * complex(left + right, top + bottom) / 2, right - left, bottom - top


@kernel
def _enclose(all_points: Any, by_x: Any, out: Any) -> bool:
    """Write the box around (K, 2) points, given the order that sorts them by x. False if a point is not finite."""
    points = np.empty(len(by_x), np.complex128)
    points = points[: _column_ends(all_points, by_x, points)]
    if not len(points):
        return False
    hull = np.empty(4 * len(points), np.complex128)
    size = _convex_hull(points, hull)
    for k in range(size):  # twice around, so that no index has to wrap
        hull[size + k] = hull[k]

    # The rectangle has a side along one of the hull's edges. Three calipers follow its other sides around the hull.
    areas = np.empty(size)
    front = opposite = back = 0
    for k in range(size):
        edge = hull[k + 1] - hull[k]
        front = _farthest(hull, max(front, k), k + size, edge)
        opposite = _farthest(hull, max(opposite, front), k + size, edge * 1j)
        back = _farthest(hull, max(back, opposite), k + size, -edge)
        length = ((hull[front] - hull[back]) * edge.conjugate()).real
        width = ((hull[opposite] - hull[k]) * edge.conjugate()).imag
        areas[k] = abs(length / (edge.real**2 + edge.imag**2) * width)

    # Where rounding dents the hull, the calipers stop short and give too small an area. So fit the most
    # promising edge to every point, until no other edge promises less.
    least_area, direction, centre, w, h = math.inf, 1 + 0j, points[0], 0.0, 0.0
    for _ in range(size):
        best = 0
        for k in range(size):
            best = k if areas[k] < areas[best] else best
        if areas[best] >= least_area * (1 - _AREA_TOLERANCE):
            break
        areas[best], edge = math.inf, hull[best + 1] - hull[best]
        edge /= abs(edge)
        fit = _fit_along(points, edge)
        if fit[1] * fit[2] < least_area:
            least_area, direction, (centre, w, h) = fit[1] * fit[2], edge, fit

    if w < h:
        w, h, direction = h, w, direction * 1j
    out[0], out[1], out[2], out[3] = centre.real, centre.imag, w, h
    out[4] = (math.atan2(direction.imag, direction.real) + math.pi / 2) % math.pi - math.pi / 2
    return True


def min_rectangle(points: np.ndarray) -> tuple[np.ndarray, bool]:
    """The box around at least one point, in their precision, and whether all of them were finite."""
    precise, box = as_kernel_input(points.astype(np.float64, copy=False)), np.empty(5)
    valid = _enclose(precise, precise[:, 0].argsort(), box)
    return box.astype(points.dtype, copy=False), valid
