"""Greedy NMS on the CPU. Each kept box finds its neighbours in a tree of bounds, so cost follows the overlaps.

The label is a third axis of the bounds, beside x and y, so that a search skips the boxes of other labels.
"""

import math
from typing import Any

import numpy as np

from odtk.geometry._kernels.cpu_tiles import (
    BLOCK,
    EXTENT_X,
    EXTENT_Y,
    TILE,
    X,
    Y,
    box_at,
    empty_columns,
    empty_workspace,
    gather,
    overlaps_with,
    pick_near,
    to_columns,
)
from odtk.geometry._kernels.jit import inline, kernel, minimum

_DECIDED = -math.inf  # the extent of a box that is already kept or dropped, so that no search finds it
_AXES = 3
_SIDES = 2 * _AXES
_MIN_BOXES_TO_SORT = 8 * BLOCK  # for fewer, sorting by position costs more than it saves
_MAX_DIRECT_LABEL = 1023  # larger labels are renumbered from 0


@inline
def _bounds(columns: Any, labels: Any, i: int) -> Any:
    """The lowest x, y and label of a box, then the highest, negated so that joining two bounds is a minimum."""
    x, y, label = np.float64(columns[X, i]), np.float64(columns[Y, i]), np.float64(labels[i])
    extent_x, extent_y = columns[EXTENT_X, i], columns[EXTENT_Y, i]
    return x - extent_x, y - extent_y, label, -x - extent_x, -y - extent_y, -label


@kernel
def _suppress(
    boxes: Any, labels: Any, ranking: Any, threshold: float, columns: Any, tree: Any, workspace: Any, keep: Any
) -> bool:
    """Visit the rows in `ranking`, and mark in `keep` the ranks that survive. False if a box is invalid.

    Node n of `tree` has the children 2n and 2n + 1, and each leaf bounds a block.
    """
    if not to_columns(boxes, 0, len(boxes), columns):
        return False
    first_leaf = len(tree) // 2
    for i in range(len(boxes)):
        bounds, leaf = _bounds(columns, labels, i), first_leaf + i // BLOCK
        for side in range(_SIDES):
            tree[leaf, side] = minimum(tree[leaf, side], bounds[side])
    for node in range(first_leaf - 1, 0, -1):
        for side in range(_SIDES):
            tree[node, side] = minimum(tree[2 * node, side], tree[2 * node + 1, side])

    near, overlaps, picked = workspace
    for rank in range(len(ranking)):
        i = ranking[rank]
        keep[rank] = columns[EXTENT_X, i] != _DECIDED
        if not keep[rank]:
            continue
        bounds, node, count = _bounds(columns, labels, i), 1, 0
        while node:
            meets = True
            for axis in range(_AXES):
                meets &= (tree[node, axis] <= -bounds[axis + _AXES]) & (tree[node, axis + _AXES] <= -bounds[axis])
            if meets and node < first_leaf:
                node *= 2
                continue
            if meets:
                count = pick_near(columns, i, columns, node - first_leaf, picked, count)
            while node & 1:  # climb out of the finished subtrees, then go right
                node >>= 1
            node += node > 0
            tile_is_full, search_is_over = count > TILE - BLOCK, node == 0
            if tile_is_full or search_is_over:
                gather(columns, picked, count, near)
                overlaps_with(box_at(columns, i), near, count, False, True, overlaps)
                for k in range(count):
                    j = picked[k]
                    if (overlaps[k] > threshold) & (labels[j] == labels[i]) & (j != i):
                        columns[EXTENT_X, j] = _DECIDED
                count = 0
        columns[EXTENT_X, i] = _DECIDED
    return True


def _ranks(order: np.ndarray) -> np.ndarray:
    """The inverse of a permutation."""
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks


def _stable_order(keys: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`order`, stably sorted by small whole `keys`. NumPy's own stable sort is several times slower."""
    return order[np.sort(keys << 32 | np.arange(len(order))) & 0xFFFFFFFF]


def best_first(scores: np.ndarray) -> np.ndarray:
    """The rows from the highest score down. Of equal scores, the lower row comes first."""
    order = np.argsort(-scores)
    sorted_scores = scores[order]
    differs_from_previous = sorted_scores[1:] != sorted_scores[:-1]
    if differs_from_previous.all():
        return order
    dense_ranks = np.zeros(len(order), np.int64)
    dense_ranks[order[1:]] = np.cumsum(differs_from_previous)
    return _stable_order(dense_ranks, np.arange(len(order)))


def _spatial_order(boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """An order in which each block is a compact patch of one label: by label, then by strip of x, then by y."""
    count = len(boxes)
    strips = math.isqrt(count // (BLOCK * (int(labels.max(initial=0)) + 1))) + 1
    strip = labels * strips + _ranks(np.argsort(boxes[:, 0])) * strips // max(count, 1)
    by_y = np.argsort(boxes[:, 1])
    return _stable_order(strip[by_y], by_y)


def _as_small_integers(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind in "biu" and 0 <= labels.min(initial=0) <= labels.max(initial=0) <= _MAX_DIRECT_LABEL:
        return labels.astype(np.int64)
    return np.unique(labels, return_inverse=True)[1]


def nms(boxes: np.ndarray, scores: np.ndarray, threshold: float, labels: np.ndarray | None) -> tuple[np.ndarray, bool]:
    """The kept indices, and whether all boxes were valid."""
    count, dtype = len(boxes), boxes.dtype
    labels = np.zeros(count, np.int64) if labels is None else _as_small_integers(labels)
    by_score = best_first(scores)
    by_position = _spatial_order(boxes, labels) if count > _MIN_BOXES_TO_SORT else np.arange(count)
    tree = np.full((2 << (count // BLOCK).bit_length(), _SIDES), np.inf)
    keep = np.zeros(count, bool)
    valid = _suppress(
        boxes.take(by_position, 0), labels[by_position], _ranks(by_position)[by_score], dtype.type(threshold),
        empty_columns(count, dtype), tree, empty_workspace(dtype), keep,
    )  # fmt: skip
    return by_score[keep], valid
