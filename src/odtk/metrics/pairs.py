"""Finding the pairs of boxes that overlap, in time and memory that follow the overlaps and not N x M."""

from typing import NamedTuple

import numpy as np

from odtk.geometry import paired_iou
from odtk.geometry._kernels.jit import inline, kernel

_BITS = 3  # a node of the tree bounds 8 of the level below
_LEVELS = 8
_CHUNK = 8192  # pairs whose boxes are gathered at a time


class Pairs(NamedTuple):
    """Rows of two arrays of boxes, ordered by `first`."""

    first: np.ndarray
    second: np.ndarray
    iou: np.ndarray


def _z_order(boxes: np.ndarray) -> np.ndarray:
    """32-bit keys that sort boxes so that neighbours in the order are neighbours in the plane."""
    points = np.ascontiguousarray(boxes[:, :2].T)
    low = points.min(initial=0)
    bits = ((points - low) * (0xFFFF / (points.max(initial=1) - low))).astype(np.uint32)
    for shift, mask in ((8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)):
        bits = (bits | bits << shift) & mask
    return bits[0] | bits[1] << 1


def _with_slopes(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boxes with a quick cosine and sine of each, whose rounding `_bounds` allows for."""
    theta = boxes[:, 4].astype(np.float32)
    return boxes, np.cos(theta), np.sin(theta)


@inline
def _bounds(sloped: tuple, row: int) -> tuple[float, float, float, float]:
    boxes, cosines, sines = sloped
    w, h, cos, sin = boxes[row, 2], boxes[row, 3], abs(cosines[row]) + 1e-4, abs(sines[row]) + 1e-4
    x, y = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
    return boxes[row, 0] - x, boxes[row, 1] - y, boxes[row, 0] + x, boxes[row, 1] + y


@kernel
def _grow(boxes: tuple, order: np.ndarray, levels: np.ndarray, tree: np.ndarray) -> None:
    """Set tree[levels[n] + k] to the upright bounds of the k-th run of 8 ** n boxes, taken in this order."""
    for j in range(len(order)):
        tree[j, 0], tree[j, 1], tree[j, 2], tree[j, 3] = _bounds(boxes, order[j])
    for level in range(1, _LEVELS):
        for child in range(levels[level - 1], levels[level]):
            place = child - levels[level - 1]
            node, source = levels[level] + (place >> _BITS), child
            if place % (1 << _BITS):
                source = node
            tree[node, 0], tree[node, 1] = min(tree[source, 0], tree[child, 0]), min(tree[source, 1], tree[child, 1])
            tree[node, 2], tree[node, 3] = max(tree[source, 2], tree[child, 2]), max(tree[source, 3], tree[child, 3])


@inline
def _meets(tree: np.ndarray, node: int, bounds: tuple[float, float, float, float]) -> bool:
    left, top, right, bottom = bounds
    return (tree[node, 0] < right) & (tree[node, 1] < bottom) & (tree[node, 2] > left) & (tree[node, 3] > top)


@kernel
def _search(boxes: tuple, groups: np.ndarray, index: tuple, first: np.ndarray, second: np.ndarray) -> int:
    """Count the pairs whose upright bounds meet, and store them if there is room to spare."""
    order, sorted_groups, buckets, levels, tree = index
    count = 0
    for i in range(len(groups)):
        bounds, bucket = _bounds(boxes, i), groups[i] & (len(buckets) - 2)
        j, stop, level = buckets[bucket], buckets[bucket + 1], 1
        while j < stop:
            run = j >> level * _BITS
            if stop - j <= 2 << _BITS:  # so few are left that the tree saves nothing
                run, level = stop, 0
            elif _meets(tree, levels[level] + run, bounds):
                level -= 1
                if level:
                    continue
            end = min((run + 1) << max(level, 1) * _BITS, stop)
            if level == 0:
                for leaf in range(j, end):
                    slot = min(count, len(first) - 1)
                    first[slot], second[slot] = i, order[leaf]
                    count += _meets(tree, leaf, bounds) & (sorted_groups[leaf] == groups[i])
            j, level = end, max(level, 1)
            while level + 1 < _LEVELS and j & ((1 << (level + 1) * _BITS) - 1) == 0:
                level += 1
    return count


def _index(boxes: np.ndarray, groups: np.ndarray) -> tuple:
    """A hash table of groups, whose buckets are runs of the leaves of one packed tree of bounds."""
    size = 1 << len(boxes).bit_length()
    bucket = groups & (size - 1)
    order = np.argsort(bucket << 32 | _z_order(boxes))
    buckets = np.bincount(bucket + 1, minlength=size + 1).cumsum()
    levels = np.cumsum([0] + [-(-len(boxes) >> level * _BITS) for level in range(_LEVELS)])
    tree = np.empty((levels[-1], 4))
    _grow(_with_slopes(boxes), order, levels, tree)
    return order, groups[order], buckets, levels, tree


def nearby_pairs(a: np.ndarray, a_groups: np.ndarray, b: np.ndarray, b_groups: np.ndarray) -> Pairs:
    """Every pair of (N, 5) and (M, 5) boxes that overlap and have the same group number, and a few whose IoU is 0."""
    a, b = np.ascontiguousarray(a, np.float64), np.ascontiguousarray(b, np.float64)
    index, sloped = _index(b, np.asarray(b_groups, np.int64)), _with_slopes(a)
    room, count = 0, 4 * len(a)
    while count >= room:
        room = count + 1
        first, second = np.empty(room, np.int32), np.empty(room, np.int32)
        count = _search(sloped, np.ascontiguousarray(a_groups, np.int64), index, first, second)
    pairs = Pairs(first[:count], second[:count], np.empty(count))
    for start in range(0, count, _CHUNK):
        rows = slice(start, start + _CHUNK)
        pairs.iou[rows] = paired_iou(a.take(pairs.first[rows], 0), b.take(pairs.second[rows], 0))
    return pairs
