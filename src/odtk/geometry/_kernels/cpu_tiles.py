"""What the CPU kernels share: boxes laid out as columns, so that a vector instruction handles many at once."""

import math
from typing import Any

import numpy as np

from odtk.geometry._kernels.jit import inline, lowest_bit, overlap, use_widest_vectors, where

# The rows of a column array. A box reaches no farther than (REACH_X, REACH_Y) from its centre.
X, Y, W, H, COS, SIN, REACH_X, REACH_Y = range(8)
WORD = 32  # boxes culled at once
TILE = 768  # boxes measured at once: their columns fit in the first-level cache
_OVER_HALF = 0.50001  # rounding must not cull a real overlap
_TAYLOR = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(20, -1, -2))  # to 2e-17


def columns(count: int, dtype: Any) -> np.ndarray:
    """Room for this many boxes, in whole words. The spare half word spreads the rows over the cache's sets."""
    return np.empty((8, count + -count % WORD + WORD // 2), dtype)


def workspace(dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Room for a tile of picked boxes: their columns, their overlaps and their indices."""
    room = np.zeros((7, TILE + 16), dtype)
    return room[:6], room[6], np.empty(TILE, np.uint32)


def plain(array: np.ndarray) -> np.ndarray:
    """Contiguous and writable, so that Numba compiles one version of a kernel."""
    return array if array.flags.carray else array.copy()


@inline
def _direction(theta: float) -> tuple[float, float]:
    """The cosine and sine, up to a half turn, which leaves a box as it is. Unlike libm's, these vectorise."""
    turns = theta * (1 / math.pi)
    angle = (turns - np.rint(turns)) * math.pi
    cos = sin = 0.0
    for even, odd in _TAYLOR:
        cos, sin = even - cos * (angle * angle), odd - sin * (angle * angle)
    return cos, sin * angle


@inline
def lay_out(boxes: Any, start: int, count: int, out: Any) -> bool:
    """Write `count` boxes as columns, with the last word filled by boxes that reach nothing. False if any is bad."""
    for k in range(count):
        for row in range(5):
            out[row, k] = boxes[start + k, row]
    valid = True
    for k in range(count):
        w, h, theta = out[W, k], out[H, k], out[COS, k]
        valid &= ((out[X, k] * 0 + out[Y, k] * 0 + w * 0 + h * 0 + theta * 0) == 0) & (w >= 0) & (h >= 0)
        cos, sin = _direction(theta)
        out[COS, k], out[SIN, k] = cos, sin
        out[REACH_X, k] = (w * abs(cos) + h * abs(sin)) * _OVER_HALF
        out[REACH_Y, k] = (w * abs(sin) + h * abs(cos)) * _OVER_HALF
    for k in range(count, count + -count % WORD):
        for row in range(8):
            out[row, k] = -math.inf if row >= REACH_X else 0.0
    return valid


@inline
def pick_near(one: Any, i: int, many: Any, word: int, picked: Any, count: int) -> int:
    """Append to `picked` the boxes of one word whose upright bounds meet those of box i. Returns the new count."""
    x, y, reach_x, reach_y = one[X, i], one[Y, i], one[REACH_X, i], one[REACH_Y, i]
    start, bits = (word & 0xFFFFFFFF) * WORD, 0  # the mask tells the compiler that no index is negative
    for k in range(WORD):
        j = start + k
        near = (abs(many[X, j] - x) < many[REACH_X, j] + reach_x) & (abs(many[Y, j] - y) < many[REACH_Y, j] + reach_y)
        bits |= near << k
    while bits:
        picked[count] = start + lowest_bit(bits)
        bits &= bits - 1
        count += 1
    return count


@inline
def gather(many: Any, picked: Any, count: int, out: Any) -> None:
    for k in range(count):
        j = picked[k]
        for row in range(6):
            out[row, k] = many[row, j]


@inline
def column(boxes: Any, k: int) -> Any:
    return boxes[X, k], boxes[Y, k], boxes[W, k], boxes[H, k], boxes[COS, k], boxes[SIN, k]


@inline
def measure(box: Any, many: Any, count: int, many_first: bool, over_union: bool, out: Any) -> None:
    """The overlaps of one box with the first `count` of many, rounded up to whole vectors."""
    use_widest_vectors()
    for k in range(count + -count % 16):
        other = column(many, k)
        out[k] = overlap(*(where(many_first, other, box) + where(many_first, box, other) + (over_union,)))
