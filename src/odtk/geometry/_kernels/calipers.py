"""The smallest rectangle around any number of points, by rotating calipers on their convex hull."""

import math
from typing import Any

from odtk.geometry._kernels.jit import inline, kernel


@inline
def _hull(points: Any, hull: Any) -> int:
    """Andrew's monotone chain over sorted points, turning from +x toward +y. Returns the number of corners."""
    size, count = 0, len(points)
    for back in range(2):
        floor = size + 1
        for k in range(count):
            point = points[count - 1 - k if back else k]
            while size > floor and ((hull[size - 1] - hull[size - 2]).conjugate() * (point - hull[size - 2])).imag <= 0:
                size -= 1
            hull[size] = point
            size += 1
        size -= 1  # each half ends where the other starts
    return size


@inline
def _farthest(hull: Any, size: int, start: int, direction: complex) -> int:
    """Walk on from `start` for as long as the edges lead along `direction`."""
    k = start
    while k < start + size and ((hull[(k + 1) % size] - hull[k % size]) * direction.conjugate()).real > 0:
        k += 1
    return k


@inline
def _direction(hull: Any, size: int, k: int) -> complex:
    edge = hull[(k + 1) % size] - hull[k]
    return edge / abs(edge) if edge != 0 else 1 + 0j


@inline
def _around(points: Any, along: complex) -> tuple[complex, float, float]:
    """The centre and sides of the rectangle with this direction around the points."""
    left = right = top = bottom = 0.0
    for k in range(len(points)):
        local = (points[k] - points[0]) * along.conjugate()
        left, right = min(left, local.real), max(right, local.real)
        top, bottom = min(top, local.imag), max(bottom, local.imag)
    return points[0] + along * complex(left + right, top + bottom) / 2, right - left, bottom - top


@kernel
def enclose(points: Any, hull: Any, areas: Any, out: Any) -> None:
    """Write the box around `points`, complex numbers sorted by x, then y. `hull` and `areas` hold twice as many."""
    size = _hull(points, hull)
    ahead = aside = behind = 0
    for k in range(size):  # the rectangle has a side along one of the hull's edges
        along = _direction(hull, size, k)
        ahead = _farthest(hull, size, max(ahead, k), along)
        aside = _farthest(hull, size, max(aside, ahead), along * 1j)
        behind = _farthest(hull, size, max(behind, aside), -along)
        length = ((hull[ahead % size] - hull[behind % size]) * along.conjugate()).real
        areas[k] = abs(length * ((hull[aside % size] - hull[k]) * along.conjugate()).imag)

    # Where rounding makes the hull waver, the calipers stop short and give too small an area. So measure the most
    # promising edge against every point, until no other promises less.
    least, best = math.inf, 1 + 0j
    for _ in range(size):
        edge = 0
        for k in range(size):
            edge = k if areas[k] < areas[edge] else edge
        if areas[edge] >= least * (1 - 1e-12):
            break
        areas[edge], along = math.inf, _direction(hull, size, edge)
        centre, w, h = _around(points, along)
        if w * h < least:
            least, best = w * h, along

    centre, w, h = _around(points, best)
    if w < h:
        w, h, best = h, w, best * 1j
    out[0], out[1], out[2], out[3] = centre.real, centre.imag, w, h
    out[4] = (math.atan2(best.imag, best.real) + math.pi / 2) % math.pi - math.pi / 2
