"""The one overlap formula. `bind` turns it into Numba (`jit`), Triton (`gpu_tiles`) or torch (`tensors`) code.

Box B is moved into A's frame, where A is [-a, a] x [-b, b]. By Green's theorem the shared area is the integral of
clamp(x, -a, a) d clamp(y, -b, b) once around B. No polygon is built and nothing branches, so the result is continuous
in its inputs, and it vectorises, differentiates and exports.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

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


def _edge(x: Any, y: Any, dx: Any, dy: Any, rx: Any, ry: Any, y0: Any, y1: Any, a: Any, b: Any) -> Any:
    """The integral along (x, y) + t (dx, dy), t from -1 to 1, as clamped y goes from y0 to y1. rx is 1 / dx."""
    first, last = like(-1.0, x), like(1.0, x)
    reach, offset = b * absolute(ry), y * ry
    enter, leave = clamp(-reach - offset, first, last), clamp(reach - offset, first, last)  # where |y| <= b
    reach, offset = a * absolute(rx), x * rx
    ramp = clamp(-reach - offset, enter, leave) + clamp(reach - offset, enter, leave)  # and |x| <= a too
    x0, x1 = clamp(x + enter * dx, -a, a), clamp(x + leave * dx, -a, a)
    # Clamped x stays at x0, ramps, then stays at x1: the same area as one step at the middle of the ramp.
    return x0 * (y1 - y0) + (x1 - x0) * (y1 - y - ramp * (like(0.5, x) * dy))


def overlap(
    ax: Any, ay: Any, aw: Any, ah: Any, acos: Any, asin: Any,
    bx: Any, by: Any, bw: Any, bh: Any, bcos: Any, bsin: Any,
    over_union: Any,
) -> Any:  # fmt: skip
    """The area that two boxes share, over that of their union or else of the first. Exactly 0 for boxes apart."""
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
    shared = (
        _edge(x - vx, top, ux, uy, rux, ruy, y0, y1, a, b)
        + _edge(x + ux, y + uy, vx, vy, rvx, rvy, y1, y2, a, b)
        - _edge(x + vx, bottom, ux, uy, rux, ruy, y3, y2, a, b)
        - _edge(x - ux, y - uy, vx, vy, rvx, rvy, y0, y3, a, b)
    )

    # Around boxes that lie apart the integral cancels only to within rounding, so look for a separating axis.
    meet = (
        (absolute(x) < a + absolute(ux) + absolute(vx))
        & (absolute(y) < b + absolute(uy) + absolute(vy))
        & (absolute(x * cos + y * sin) < c + a * absolute(cos) + b * absolute(sin))
        & (absolute(y * cos - x * sin) < d + a * absolute(sin) + b * absolute(cos))
    )
    total, other = aw * ah, bw * bh
    shared = minimum(shared, minimum(total, other))
    meet = meet & (shared > zero)
    if over_union:
        total = total + (other - shared)
    return where(meet, shared, zero) / where(meet, total, like(1.0, ax))


def bind(decorate: Callable[[Any], Any], primitives: dict[str, Any]) -> Any:
    """A copy of `overlap` that calls these primitives, with `decorate` applied to it and to its helpers."""
    scope = {"__builtins__": __builtins__, **primitives}
    for function in (_reciprocal, _edge, overlap):
        copy = FunctionType(function.__code__, scope)
        copy.__module__ = __name__
        scope[function.__name__] = decorate(copy)
    return scope["overlap"]
