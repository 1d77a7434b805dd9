"""Finding the pairs of boxes that overlap, in time and memory that follow the overlaps and not N x M."""

from typing import NamedTuple

import numpy as np

from odtk.geometry.jit import kernel, pair_iou

_BRANCH_BITS = 3  # a node of the tree bounds 8 of the level below
_LEVELS = 8


class Pairs(NamedTuple):
    """Rows of two arrays of boxes that overlap, ordered by `first`."""

    first: np.ndarray
    second: np.ndarray
    iou: np.ndarray

    def select(self, mask: np.ndarray) -> "Pairs":
        rows = np.flatnonzero(mask)
        return Pairs(self.first[rows], self.second[rows], self.iou[rows])


def _z_order(points: np.ndarray) -> np.ndarray:
    """32-bit keys that sort (2, N) points so that neighbours in the order are neighbours in the plane."""
    low = points.min(initial=0)
    bits = ((points - low) * (0xFFFF / (points.max(initial=1) - low))).astype(np.uint32, order="C")
    for shift, mask in ((8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)):
        bits = (bits | bits << shift) & mask
    return bits[0] | bits[1] << 1


@kernel
def _bounds(box: np.ndarray) -> tuple[float, float, float, float]:
    cos, sin = abs(np.cos(box[4])), abs(np.sin(box[4]))
    x, y = (box[2] * cos + box[3] * sin) / 2, (box[2] * sin + box[3] * cos) / 2
    return box[0] - x, box[1] - y, box[0] + x, box[1] + y


@kernel
def _search(
    a: np.ndarray, spans: np.ndarray, b: np.ndarray, starts: np.ndarray, tree: np.ndarray, out: tuple[np.ndarray, ...]
) -> int:
    """Count the overlaps of each a[i] with b[spans[i, 0] : spans[i, 1]], and store as many as fit.

    tree[starts[level] + k] gets the upright bounds of the k-th run of 8 ** level boxes, so that far runs are skipped.
    """
    for j in range(len(b)):
        left, top, right, bottom = _bounds(b[j])
        for level in range(_LEVELS):
            node = starts[level] + (j >> level * _BRANCH_BITS)
            tree[node, 0], tree[node, 1] = min(tree[node, 0], left), min(tree[node, 1], top)
            tree[node, 2], tree[node, 3] = max(tree[node, 2], right), max(tree[node, 3], bottom)
    first, second, ious = out
    count = 0
    for i in range(len(a)):
        left, top, right, bottom = _bounds(a[i])
        j, level = spans[i, 0], 0
        while j < spans[i, 1]:
            run = j >> level * _BRANCH_BITS
            node = starts[level] + run
            if (tree[node, 0] < right) & (tree[node, 1] < bottom) & (tree[node, 2] > left) & (tree[node, 3] > top):
                if level:
                    level -= 1
                    continue
                iou = pair_iou(a[i], b[j], True)
                if iou > 0:
                    if count < len(ious):
                        first[count], second[count], ious[count] = i, j, iou
                    count += 1
            j = (run + 1) << level * _BRANCH_BITS
            while level + 1 < _LEVELS and j & ((1 << (level + 1) * _BRANCH_BITS) - 1) == 0:
                level += 1
    return count


def overlapping_pairs(a: np.ndarray, a_groups: np.ndarray, b: np.ndarray, b_groups: np.ndarray) -> Pairs:
    """Every pair of (N, 5) and (M, 5) boxes that overlap and are in the same group, a whole number below 2 ** 31."""
    order = np.argsort(b_groups.astype(np.int64) << 32 | _z_order(b[:, :2].T))
    a, b, b_groups = np.ascontiguousarray(a, np.float64), b.take(order, 0).astype(np.float64), b_groups[order]
    spans = np.searchsorted(b_groups, a_groups[:, None] + np.arange(2))
    starts = np.cumsum([0] + [(len(b) >> level * _BRANCH_BITS) + 1 for level in range(_LEVELS)])
    tree = np.tile([np.inf, np.inf, -np.inf, -np.inf], (starts[-1], 1))
    room = 4 * len(a)
    while True:
        first, second, iou = out = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
        count = _search(a, spans, b, starts, tree, out)
        if count <= room:
            return Pairs(first[:count], order[second[:count]], iou[:count])
        room = count
