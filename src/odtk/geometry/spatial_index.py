"""Finding the pairs of boxes that overlap, in time and memory that follow the overlaps and not N x M.

The index is a packed R-tree over boxes sorted by group and then along a Z-order curve. A hash table gives each group's
run of leaves, so unlike Shapely's STRtree one tree serves every image and class, and needs no geometry objects.
Importing this module imports Numba.
"""

from typing import NamedTuple

import numpy as np

from odtk.geometry._kernels.jit import inline, kernel
from odtk.geometry.ops import paired_iou

_FANOUT_BITS = 3
_FANOUT = 1 << _FANOUT_BITS  # the children of a node
_LEVELS = 8
_LINEAR_SCAN = 2 * _FANOUT  # with no more leaves than this left to search, the tree saves nothing
_COS_SIN_MARGIN = 1e-4  # allows for their being computed in float32
_EXPECTED_PAIRS_PER_BOX = 4  # with more, the search runs a second time
_PAIRS_PER_CHUNK = 8192  # pairs whose boxes are gathered at a time
# Shifts and masks that spread 16 bits over every second bit of 32.
_BIT_SPREADING = (8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)

type _BoxesCosSin = tuple[np.ndarray, np.ndarray, np.ndarray]
type _Bounds = tuple[float, float, float, float]  # left, top, right and bottom


class Pairs(NamedTuple):
    """Pairs of a row of one array of boxes and a row of another, ordered by `first`."""

    first: np.ndarray
    second: np.ndarray
    iou: np.ndarray


def nearby_pairs(a: np.ndarray, a_groups: np.ndarray, b: np.ndarray, b_groups: np.ndarray) -> Pairs:
    """Every pair of (N, 5) and (M, 5) boxes that overlap and have the same group number, and a few whose IoU is 0."""
    a, b = np.ascontiguousarray(a, np.float64), np.ascontiguousarray(b, np.float64)
    index, queries = _build_index(b, np.asarray(b_groups, np.int64)), _with_cos_sin(a)
    capacity, count = 0, _EXPECTED_PAIRS_PER_BOX * len(a)
    while count >= capacity:
        capacity = count + 1
        first, second = np.empty(capacity, np.int32), np.empty(capacity, np.int32)
        count = _search(queries, np.ascontiguousarray(a_groups, np.int64), index, first, second)
    pairs = Pairs(first[:count], second[:count], np.empty(count))
    for start in range(0, count, _PAIRS_PER_CHUNK):
        rows = slice(start, start + _PAIRS_PER_CHUNK)
        pairs.iou[rows] = paired_iou(a.take(pairs.first[rows], 0), b.take(pairs.second[rows], 0))
    return pairs


def _build_index(boxes: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each leaf's row and group, where each bucket and each level starts, and the bounds of all nodes."""
    bucket_count = 1 << len(boxes).bit_length()
    bucket = groups & (bucket_count - 1)
    order = np.argsort(bucket << 32 | _z_order(boxes))
    bucket_starts = np.bincount(bucket + 1, minlength=bucket_count + 1).cumsum()
    level_starts = np.cumsum([0] + [-(-len(boxes) // _FANOUT**level) for level in range(_LEVELS)])
    tree = np.empty((level_starts[-1], 4))
    _fill_tree(_with_cos_sin(boxes), order, level_starts, tree)
    return order, groups[order], bucket_starts, level_starts, tree


def _z_order(boxes: np.ndarray) -> np.ndarray:
    """32-bit Morton codes, which sort boxes so that neighbours in the order are neighbours in the plane."""
    centres = np.ascontiguousarray(boxes[:, :2].T)
    low = centres.min(initial=0)
    bits = ((centres - low) * (0xFFFF / (centres.max(initial=1) - low))).astype(np.uint32)
    for shift, mask in _BIT_SPREADING:
        bits = (bits | bits << shift) & mask
    return bits[0] | bits[1] << 1


def _with_cos_sin(boxes: np.ndarray) -> _BoxesCosSin:
    theta = boxes[:, 4].astype(np.float32)
    return boxes, np.cos(theta), np.sin(theta)


@inline
def _bounds(boxes_cos_sin: _BoxesCosSin, row: int) -> _Bounds:
    boxes, cosines, sines = boxes_cos_sin
    w, h = boxes[row, 2], boxes[row, 3]
    cos, sin = abs(cosines[row]) + _COS_SIN_MARGIN, abs(sines[row]) + _COS_SIN_MARGIN
    extent_x, extent_y = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
    return boxes[row, 0] - extent_x, boxes[row, 1] - extent_y, boxes[row, 0] + extent_x, boxes[row, 1] + extent_y


@kernel
def _fill_tree(boxes: _BoxesCosSin, order: np.ndarray, level_starts: np.ndarray, tree: np.ndarray) -> None:
    """Set tree[level_starts[n] + k] to the axis-aligned bounds of the k-th run of 8 ** n boxes, taken in this order."""
    for j in range(len(order)):
        tree[j, 0], tree[j, 1], tree[j, 2], tree[j, 3] = _bounds(boxes, order[j])
    for level in range(1, _LEVELS):
        for child in range(level_starts[level - 1], level_starts[level]):
            position = child - level_starts[level - 1]
            node = level_starts[level] + (position >> _FANOUT_BITS)
            so_far = node if position % _FANOUT else child  # a node's first child starts its bounds
            tree[node, 0], tree[node, 1] = min(tree[so_far, 0], tree[child, 0]), min(tree[so_far, 1], tree[child, 1])
            tree[node, 2], tree[node, 3] = max(tree[so_far, 2], tree[child, 2]), max(tree[so_far, 3], tree[child, 3])


@inline
def _meets(tree: np.ndarray, node: int, bounds: _Bounds) -> bool:
    left, top, right, bottom = bounds
    return (tree[node, 0] < right) & (tree[node, 1] < bottom) & (tree[node, 2] > left) & (tree[node, 3] > top)


@inline
def _starts_a_node(leaf: int, level: int) -> bool:
    return leaf & ((1 << level * _FANOUT_BITS) - 1) == 0


@kernel
def _search(boxes: _BoxesCosSin, groups: np.ndarray, index: tuple, first: np.ndarray, second: np.ndarray) -> int:
    """Count the pairs whose axis-aligned bounds meet, and store them if `first` is longer than that count."""
    order, leaf_groups, bucket_starts, level_starts, tree = index
    bucket_count, count = len(bucket_starts) - 1, 0
    for i in range(len(groups)):
        bounds, bucket = _bounds(boxes, i), groups[i] & (bucket_count - 1)
        # Walk along the bucket's leaves. Go down a level where the node above leaf j meets the box, or else skip it.
        j, stop, level = bucket_starts[bucket], bucket_starts[bucket + 1], 1
        while j < stop:
            node = j >> level * _FANOUT_BITS
            if stop - j <= _LINEAR_SCAN:
                node, level = stop, 0
            elif _meets(tree, level_starts[level] + node, bounds):
                level -= 1
                if level:
                    continue
            end = min((node + 1) << max(level, 1) * _FANOUT_BITS, stop)
            if level == 0:
                for leaf in range(j, end):
                    slot = min(count, len(first) - 1)  # always writing is faster than a branch
                    first[slot], second[slot] = i, order[leaf]
                    count += _meets(tree, leaf, bounds) & (leaf_groups[leaf] == groups[i])
            j, level = end, max(level, 1)
            while level + 1 < _LEVELS and _starts_a_node(j, level + 1):
                level += 1
    return count
