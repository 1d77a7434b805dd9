"""What the CPU kernels share: boxes laid out as columns, so that a vector instruction handles many at once."""

import math
from typing import Any

import numpy as np

from odtk.geometry.jit import inline, like, lowest_bit, overlap

# The rows of a column array. A box reaches no farther than (REACH_X, REACH_Y) from its centre.
X, Y, W, H, COS, SIN, REACH_X, REACH_Y = range(8)
WORD = 32  # boxes culled at once
TILE = 768  # boxes measured at once: their columns fit in the first-level cache


def columns(count: int, dtype: Any) -> np.ndarray:
    """Room for this many boxes, in whole words."""
    return np.empty((8, count + -count % WORD), dtype)


def workspace(dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Two tiles of columns, and room for a tile's overlaps and for the indices of the boxes they belong to."""
    room = np.zeros((17, TILE + 16), dtype)  # the odd length spreads the rows over the cache's sets
    return room[:8], room[8:16], room[16], np.empty(TILE, np.uint32)


def plain(array: np.ndarray) -> np.ndarray:
    """Contiguous and writable, so that Numba compiles one version of a kernel."""
    return array if array.flags.carray else array.copy()


@inline
def lay_out(boxes: Any, start: int, count: int, out: Any) -> bool:
    """Write `count` boxes as columns, with the last word filled by boxes that reach nothing. False if any is bad."""
    valid = True
    for k in range(count):
        x, y, w, h, theta = boxes[start + k, 0], boxes[start + k, 1], boxes[start + k, 2], boxes[start + k, 3], boxes[start + k, 4]  # fmt: skip
        cos, sin, half = math.cos(theta), math.sin(theta), like(0.50001, x)  # rounding must not cull a real overlap
        valid &= (x * 0 + y * 0 + w * 0 + h * 0 + cos * 0 == 0) & (w >= 0) & (h >= 0)
        out[X, k], out[Y, k], out[W, k], out[H, k], out[COS, k], out[SIN, k] = x, y, w, h, cos, sin
        out[REACH_X, k] = half * (w * abs(cos) + h * abs(sin))
        out[REACH_Y, k] = half * (w * abs(sin) + h * abs(cos))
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
def repeat(one: Any, i: int, count: int, out: Any) -> None:
    for row in range(6):
        value = one[row, i]
        for k in range(count + -count % WORD):
            out[row, k] = value


@inline
def measure(a: Any, b: Any, count: int, over_union: bool, out: Any) -> None:
    """The overlaps of the first `count` columns, rounded up to whole vectors."""
    for k in range(count + -count % 16):
        out[k] = overlap(
            a[X, k], a[Y, k], a[W, k], a[H, k], a[COS, k], a[SIN, k],
            b[X, k], b[Y, k], b[W, k], b[H, k], b[COS, k], b[SIN, k],
            over_union,
        )  # fmt: skip
