"""The one overlap formula. `bind` makes Numba, Triton, torch or ONNX code of it.

Box B is moved into A's frame, where A is [-a, a] x [-b, b]. By Green's theorem, the area of their intersection is the
integral of clamp(x, -a, a) d clamp(y, -b, b) once around B. No polygon is built and nothing branches, so the result is
continuous in its inputs, and it vectorises, differentiates and exports.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

HALF_WITH_MARGIN = 0.50001  # for a box's axis-aligned bounds, so that rounding never hides a real overlap

# The five primitives, for Python's own numbers. `bind` swaps them for those of a back end.
absolute, minimum = abs, min


def clamp(x: Any, low: Any, high: Any) -> Any:
    return min(max(x, low), high)


def like(value: float, model: Any) -> Any:
    """A constant in the precision of `model`."""
    return value


def where(condition: Any, yes: Any, no: Any) -> Any:
    return yes if condition else no


def _reciprocal(x: Any) -> Any:
    """1 / x. An edge that does not move along an axis crosses A's sides very far away."""
    tiny = like(1e-12, x)
    return like(1.0, x) / where(absolute(x) < tiny, tiny, x)


def _edge_integral(x: Any, y: Any, dx: Any, dy: Any, rx: Any, ry: Any, y0: Any, y1: Any, a: Any, b: Any) -> Any:
    """The integral along (x, y) + t (dx, dy), for t from -1 to 1, over which clamped y goes from y0 to y1.

    rx and ry are 1 / dx and 1 / dy.
    """
    first, last = like(-1.0, x), like(1.0, x)
    half_span, offset = b * absolute(ry), y * ry
    enter, leave = clamp(-half_span - offset, first, last), clamp(half_span - offset, first, last)  # where |y| <= b
    half_span, offset = a * absolute(rx), x * rx
    ramp = clamp(-half_span - offset, enter, leave) + clamp(half_span - offset, enter, leave)  # and |x| <= a too
    x0, x1 = clamp(x + enter * dx, -a, a), clamp(x + leave * dx, -a, a)
    # Clamped x stays at x0, ramps, then stays at x1: the same area as one step at the middle of the ramp.
    return x0 * (y1 - y0) + (x1 - x0) * (y1 - y - ramp * (like(0.5, x) * dy))


def overlap(
    ax: Any, ay: Any, aw: Any, ah: Any, acos: Any, asin: Any,
    bx: Any, by: Any, bw: Any, bh: Any, bcos: Any, bsin: Any,
    over_union: Any,
) -> Any:  # fmt: skip
    """The area of two boxes' intersection, over that of their union or else of the first. Exactly 0 for boxes apart."""
    zero, half = like(0.0, ax), like(0.5, ax)
    a, b, c, d = half * aw, half * ah, half * bw, half * bh
    gap_x, gap_y = bx - ax, by - ay
    x, y = gap_x * acos + gap_y * asin, gap_y * acos - gap_x * asin
    cos, sin = acos * bcos + asin * bsin, acos * bsin - asin * bcos
    ux, uy, vx, vy = c * cos, c * sin, -d * sin, d * cos  # from B's centre to the middles of two edges

    top, bottom = y - vy, y + vy
    y0, y1 = clamp(top - uy, -b, b), clamp(top + uy, -b, b)
    y2, y3 = clamp(bottom + uy, -b, b), clamp(bottom - uy, -b, b)
    rux, ruy, rvx, rvy = _reciprocal(ux), _reciprocal(uy), _reciprocal(vx), _reciprocal(vy)
    intersection = (
        _edge_integral(x - vx, top, ux, uy, rux, ruy, y0, y1, a, b)
        + _edge_integral(x + ux, y + uy, vx, vy, rvx, rvy, y1, y2, a, b)
        - _edge_integral(x + vx, bottom, ux, uy, rux, ruy, y3, y2, a, b)
        - _edge_integral(x - ux, y - uy, vx, vy, rvx, rvy, y0, y3, a, b)
    )

    # Around boxes that lie apart the integral cancels only to within rounding, so look for a separating axis.
    meet = (
        (absolute(x) < a + absolute(ux) + absolute(vx))
        & (absolute(y) < b + absolute(uy) + absolute(vy))
        & (absolute(x * cos + y * sin) < c + a * absolute(cos) + b * absolute(sin))
        & (absolute(y * cos - x * sin) < d + a * absolute(sin) + b * absolute(cos))
    )
    denominator, b_area = aw * ah, bw * bh
    intersection = minimum(intersection, minimum(denominator, b_area))
    meet = meet & (intersection > zero)
    if over_union:
        denominator = denominator + (b_area - intersection)
    return where(meet, intersection, zero) / where(meet, denominator, like(1.0, ax))


def bind(decorate: Callable[[Any], Any], primitives: dict[str, Any]) -> Any:
    """A copy of `overlap` that calls these primitives, with `decorate` applied to it and to its helpers."""
    scope = {"__builtins__": __builtins__, **primitives}
    for function in (_reciprocal, _edge_integral, overlap):
        copy = FunctionType(function.__code__, scope)
        copy.__module__ = __name__
        scope[function.__name__] = decorate(copy)
    return scope["overlap"]
