"""Greedy NMS on the CPU. Each kept box finds its neighbours in a tree of bounds, so cost follows the overlaps."""

import math
from typing import Any

import numpy as np

from odtk.geometry._kernels.cpu_tiles import (
    REACH_X,
    REACH_Y,
    TILE,
    WORD,
    X,
    Y,
    column,
    columns,
    gather,
    lay_out,
    measure,
    pick_near,
    workspace,
)
from odtk.geometry._kernels.jit import inline, kernel, minimum

_GONE = -math.inf  # the reach of a box that is already kept or dropped


@inline
def _bounds(boxes: Any, groups: Any, i: int) -> Any:
    """The lowest x, y and label of a box, then the highest, negated so that joining two bounds is a minimum."""
    x, y, label = np.float64(boxes[X, i]), np.float64(boxes[Y, i]), np.float64(groups[i])
    reach_x, reach_y = boxes[REACH_X, i], boxes[REACH_Y, i]
    return x - reach_x, y - reach_y, label, -x - reach_x, -y - reach_y, -label


@kernel
def _suppress(
    given: Any, groups: Any, visits: Any, threshold: float, boxes: Any, tree: Any, room: Any, keep: Any
) -> bool:
    """Mark in `keep` the `visits` that survive. Node n of `tree` has children 2n and 2n + 1; each leaf is a word."""
    if not lay_out(given, 0, len(given), boxes):
        return False
    leaves = len(tree) // 2
    for i in range(len(given)):
        bounds, leaf = _bounds(boxes, groups, i), leaves + i // WORD
        for side in range(6):
            tree[leaf, side] = minimum(tree[leaf, side], bounds[side])
    for node in range(leaves - 1, 0, -1):
        for side in range(6):
            tree[node, side] = minimum(tree[2 * node, side], tree[2 * node + 1, side])

    near, values, picked = room
    for rank in range(len(visits)):
        i = visits[rank]
        keep[rank] = boxes[REACH_X, i] != _GONE
        if not keep[rank]:
            continue
        bounds, node, count = _bounds(boxes, groups, i), 1, 0
        while node:
            meets = True
            for side in range(3):
                meets &= (tree[node, side] <= -bounds[side + 3]) & (tree[node, side + 3] <= -bounds[side])
            if meets and node < leaves:
                node *= 2
                continue
            if meets:
                count = pick_near(boxes, i, boxes, node - leaves, picked, count)
            while node & 1:  # climb out of the finished subtrees, then go right
                node >>= 1
            node += node > 0
            if count > TILE - WORD or not node:
                gather(boxes, picked, count, near)
                measure(column(boxes, i), near, count, False, True, values)
                for k in range(count):
                    j = picked[k]
                    if (values[k] > threshold) & (groups[j] == groups[i]) & (j != i):
                        boxes[REACH_X, j] = _GONE
                count = 0
        boxes[REACH_X, i] = _GONE
    return True


def _ranks(order: np.ndarray) -> np.ndarray:
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks


def _stable_order(keys: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`order` sorted by small whole `keys`, ties as they stand. NumPy's own stable sort is several times slower."""
    return order[np.sort(keys << 32 | np.arange(len(order))) & 0xFFFFFFFF]


def best_first(scores: np.ndarray) -> np.ndarray:
    """The rows from the highest score down, ties as they stand."""
    order = np.argsort(-scores)
    ranked = scores[order]
    steps = ranked[1:] != ranked[:-1]
    if steps.all():
        return order
    levels = np.zeros(len(order), np.int64)
    levels[order[1:]] = np.cumsum(steps)
    return _stable_order(levels, np.arange(len(order)))


def _neighbourly(boxes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """An order in which each word is a compact patch of one label: by label, then by strip of x, then by y."""
    count = len(boxes)
    strips = math.isqrt(count // (WORD * (int(groups.max(initial=0)) + 1))) + 1
    cells = groups * strips + _ranks(np.argsort(boxes[:, 0])) * strips // max(count, 1)
    by_y = np.argsort(boxes[:, 1])
    return _stable_order(cells[by_y], by_y)


def nms(boxes: np.ndarray, scores: np.ndarray, threshold: float, labels: np.ndarray | None) -> tuple[np.ndarray, bool]:
    """The kept indices, and whether all boxes were valid."""
    count = len(boxes)
    if labels is None:
        groups = np.zeros(count, np.int64)
    elif labels.dtype.kind in "biu" and 0 <= labels.min(initial=0) <= labels.max(initial=0) < 1024:
        groups = labels.astype(np.int64)
    else:
        groups = np.unique(labels, return_inverse=True)[1]
    order = best_first(scores)
    layout = _neighbourly(boxes, groups) if count > 8 * WORD else np.arange(count)
    tree = np.full((2 << (count // WORD).bit_length(), 6), np.inf)
    keep, dtype = np.zeros(count, bool), boxes.dtype
    valid = _suppress(
        boxes.take(layout, 0), groups[layout], _ranks(layout)[order], dtype.type(threshold),
        columns(count, dtype), tree, workspace(dtype), keep,
    )  # fmt: skip
    return order[keep], valid
