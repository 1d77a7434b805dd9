"""What the CPU kernels share: boxes laid out as columns, so that a vector instruction handles many at once.

A block is 32 boxes, whose axis-aligned bounds are tested together. A tile is as many boxes as have their exact overlaps
computed together.
"""

import math
from typing import Any

import numpy as np

from odtk.geometry._kernels.jit import inline, lowest_bit, overlap, use_widest_vectors, where
from odtk.geometry.overlap import HALF_WITH_MARGIN

# The rows of a column array. EXTENT_X and EXTENT_Y are half the sides of a box's axis-aligned bounds.
X, Y, W, H, COS, SIN, EXTENT_X, EXTENT_Y = range(8)
_ROWS, _FORMULA_ROWS = 8, 6  # the overlap formula needs no extents
BLOCK = 32
TILE = 768  # so that a tile's columns fit in the first-level cache
_VECTOR = 16  # float32 numbers in the widest vector
# Pairs of coefficients of the series of the cosine and sine, highest power first. They are exact to 2e-17.
_TAYLOR = tuple((1 / math.factorial(n), 1 / math.factorial(n + 1)) for n in range(20, -1, -2))


def empty_columns(count: int, dtype: Any) -> np.ndarray:
    """Space for this many boxes, in whole blocks. The spare half block spreads the rows over the cache's sets."""
    return np.empty((_ROWS, count + -count % BLOCK + BLOCK // 2), dtype)


def empty_workspace(dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Space for a tile of picked boxes: their columns, their overlaps and their indices."""
    rows = np.zeros((_FORMULA_ROWS + 1, TILE + _VECTOR), dtype)
    return rows[:_FORMULA_ROWS], rows[_FORMULA_ROWS], np.empty(TILE, np.uint32)


@inline
def _cos_sin(theta: float) -> tuple[float, float]:
    """The cosine and sine, up to a rotation by pi, which leaves a box as it is. Unlike libm's, these vectorise."""
    multiples_of_pi = theta * (1 / math.pi)
    angle = (multiples_of_pi - np.rint(multiples_of_pi)) * math.pi
    cos = sin = 0.0
    for even, odd in _TAYLOR:
        cos, sin = even - cos * (angle * angle), odd - sin * (angle * angle)
    return cos, sin * angle


@inline
def to_columns(boxes: Any, start: int, count: int, out: Any) -> bool:
    """Write `count` boxes as columns, and fill the last block with boxes that meet nothing. False if any is invalid."""
    for k in range(count):
        for row in range(5):
            out[row, k] = boxes[start + k, row]
    valid = True
    for k in range(count):
        w, h, theta = out[W, k], out[H, k], out[COS, k]
        is_finite = (out[X, k] * 0 + out[Y, k] * 0 + w * 0 + h * 0 + theta * 0) == 0  # infinity times 0 is NaN
        valid &= is_finite & (w >= 0) & (h >= 0)
        cos, sin = _cos_sin(theta)
        out[COS, k], out[SIN, k] = cos, sin
        out[EXTENT_X, k] = (w * abs(cos) + h * abs(sin)) * HALF_WITH_MARGIN
        out[EXTENT_Y, k] = (w * abs(sin) + h * abs(cos)) * HALF_WITH_MARGIN
    for k in range(count, count + -count % BLOCK):
        for row in range(_ROWS):
            out[row, k] = -math.inf if row >= EXTENT_X else 0.0
    return valid


@inline
def pick_near(own: Any, i: int, others: Any, block: int, picked: Any, count: int) -> int:
    """Append to `picked` those of a block of `others` whose bounds meet those of box i. Returns the new count."""
    x, y, extent_x, extent_y = own[X, i], own[Y, i], own[EXTENT_X, i], own[EXTENT_Y, i]
    start, bits = (block & 0xFFFFFFFF) * BLOCK, 0  # the mask tells the compiler that no index is negative
    for k in range(BLOCK):
        j = start + k
        near_in_x = abs(others[X, j] - x) < others[EXTENT_X, j] + extent_x
        near_in_y = abs(others[Y, j] - y) < others[EXTENT_Y, j] + extent_y
        bits |= (near_in_x & near_in_y) << k
    while bits:
        picked[count] = start + lowest_bit(bits)
        bits &= bits - 1
        count += 1
    return count


@inline
def gather(columns: Any, picked: Any, count: int, out: Any) -> None:
    for k in range(count):
        j = picked[k]
        for row in range(_FORMULA_ROWS):
            out[row, k] = columns[row, j]


@inline
def box_at(columns: Any, k: int) -> Any:
    """One box, as the overlap formula takes it."""
    return columns[X, k], columns[Y, k], columns[W, k], columns[H, k], columns[COS, k], columns[SIN, k]


@inline
def overlaps_with(box: Any, others: Any, count: int, others_first: bool, over_union: bool, out: Any) -> None:
    """The overlaps of one box with the first `count` of `others`, rounded up to whole vectors."""
    use_widest_vectors()
    for k in range(count + -count % _VECTOR):
        other = box_at(others, k)
        out[k] = overlap(*(where(others_first, other, box) + where(others_first, box, other) + (over_union,)))
