"""A spatial index that finds overlapping boxes, in time and memory that follow the overlaps and not N x M.

It is a packed R-tree of axis-aligned bounds, with its leaves in Z-order. Unlike Shapely's STRtree, one tree serves
every image and class at once, and no geometry objects have to be built.
"""

from typing import NamedTuple

import numpy as np

from odtk.geometry import paired_iou
from odtk.geometry._kernels.jit import inline, kernel

_BITS = 3  # a node of the tree bounds 8 of the level below
_LEVELS = 8
_TRIG_MARGIN = 1e-4  # added to a float32 cosine or sine, so that rounding never makes bounds too small
_EXPECTED_PAIRS = 4  # for each box. If there are more, the search runs again with enough capacity
_CHUNK = 8192  # pairs whose boxes are gathered at a time


class Pairs(NamedTuple):
    """Pairs of a row of one array of boxes and a row of another, ordered by `first`."""

    first: np.ndarray
    second: np.ndarray
    iou: np.ndarray


def _z_order(boxes: np.ndarray) -> np.ndarray:
    """32-bit Morton codes: keys that sort boxes so that neighbours in the order are neighbours in the plane."""
    points = np.ascontiguousarray(boxes[:, :2].T)
    low = points.min(initial=0)
    bits = ((points - low) * (0xFFFF / (points.max(initial=1) - low))).astype(np.uint32)
    for shift, mask in ((8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)):
        bits = (bits | bits << shift) & mask
    return bits[0] | bits[1] << 1


def _with_cos_sin(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boxes with the cosine and sine of each angle, which are much faster to compute in float32."""
    theta = boxes[:, 4].astype(np.float32)
    return boxes, np.cos(theta), np.sin(theta)


@inline
def _bounds(boxes_cos_sin: tuple, row: int) -> tuple[float, float, float, float]:
    boxes, cosines, sines = boxes_cos_sin
    w, h = boxes[row, 2], boxes[row, 3]
    cos, sin = abs(cosines[row]) + _TRIG_MARGIN, abs(sines[row]) + _TRIG_MARGIN
    x, y = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
    return boxes[row, 0] - x, boxes[row, 1] - y, boxes[row, 0] + x, boxes[row, 1] + y


@kernel
def _build_tree(boxes: tuple, order: np.ndarray, levels: np.ndarray, tree: np.ndarray) -> None:
    """Set tree[levels[n] + k] to the axis-aligned bounds of the k-th run of 8 ** n boxes, taken in this order."""
    for j in range(len(order)):
        tree[j, 0], tree[j, 1], tree[j, 2], tree[j, 3] = _bounds(boxes, order[j])
    for level in range(1, _LEVELS):
        for child in range(levels[level - 1], levels[level]):
            position = child - levels[level - 1]
            node, source = levels[level] + (position >> _BITS), child
            if position % (1 << _BITS):
                source = node
            tree[node, 0], tree[node, 1] = min(tree[source, 0], tree[child, 0]), min(tree[source, 1], tree[child, 1])
            tree[node, 2], tree[node, 3] = max(tree[source, 2], tree[child, 2]), max(tree[source, 3], tree[child, 3])


@inline
def _intersects(tree: np.ndarray, node: int, bounds: tuple[float, float, float, float]) -> bool:
    left, top, right, bottom = bounds
    return (tree[node, 0] < right) & (tree[node, 1] < bottom) & (tree[node, 2] > left) & (tree[node, 3] > top)


@kernel
def _search(boxes: tuple, groups: np.ndarray, index: tuple, first: np.ndarray, second: np.ndarray) -> int:
    """Count the pairs whose bounds intersect. They are stored in `first` and `second` if those have a slot to spare."""
    order, sorted_groups, buckets, levels, tree = index
    count = 0
    for i in range(len(groups)):
        bounds, bucket = _bounds(boxes, i), groups[i] & (len(buckets) - 2)
        j, stop, level = buckets[bucket], buckets[bucket + 1], 1
        while j < stop:
            run = j >> level * _BITS
            if stop - j <= 2 << _BITS:  # so few are left that the tree saves nothing
                run, level = stop, 0
            elif _intersects(tree, levels[level] + run, bounds):
                level -= 1
                if level:
                    continue
            end = min((run + 1) << max(level, 1) * _BITS, stop)
            if level == 0:
                for leaf in range(j, end):
                    slot = min(count, len(first) - 1)
                    first[slot], second[slot] = i, order[leaf]
                    count += _intersects(tree, leaf, bounds) & (sorted_groups[leaf] == groups[i])
            j, level = end, max(level, 1)
            while level + 1 < _LEVELS and j & ((1 << (level + 1) * _BITS) - 1) == 0:
                level += 1
    return count


def _build_index(boxes: np.ndarray, groups: np.ndarray) -> tuple:
    """A hash table of groups, whose buckets are runs of the leaves of one packed tree of bounds."""
    size = 1 << len(boxes).bit_length()
    bucket = groups & (size - 1)
    order = np.argsort(bucket << 32 | _z_order(boxes))
    buckets = np.bincount(bucket + 1, minlength=size + 1).cumsum()
    levels = np.cumsum([0] + [-(-len(boxes) >> level * _BITS) for level in range(_LEVELS)])
    tree = np.empty((levels[-1], 4))
    _build_tree(_with_cos_sin(boxes), order, levels, tree)
    return order, groups[order], buckets, levels, tree


def nearby_pairs(a: np.ndarray, a_groups: np.ndarray, b: np.ndarray, b_groups: np.ndarray) -> Pairs:
    """Every pair of (N, 5) and (M, 5) boxes that overlap and have the same group number, and a few whose IoU is 0."""
    a, b = np.ascontiguousarray(a, np.float64), np.ascontiguousarray(b, np.float64)
    index, boxes_cos_sin = _build_index(b, np.asarray(b_groups, np.int64)), _with_cos_sin(a)
    capacity, count = 0, _EXPECTED_PAIRS * len(a)
    while count >= capacity:
        capacity = count + 1
        first, second = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
        count = _search(boxes_cos_sin, np.ascontiguousarray(a_groups, np.int64), index, first, second)
    pairs = Pairs(first[:count], second[:count], np.empty(count))
    for start in range(0, count, _CHUNK):
        rows = slice(start, start + _CHUNK)
        pairs.iou[rows] = paired_iou(a.take(pairs.first[rows], 0), b.take(pairs.second[rows], 0))
    return pairs
