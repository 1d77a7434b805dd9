"""IoU and best matches on the CPU. Each function takes arrays of one precision, and also says if all boxes were valid.

Of two sets of boxes, the "outer" is looped over one box at a time, and the "inner" is handled a vector at a time.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np

from odtk.geometry._kernels.cpu_tiles import (
    BLOCK,
    TILE,
    box_at,
    empty_columns,
    empty_workspace,
    gather,
    overlaps_with,
    pick_near,
    to_columns,
)
from odtk.geometry._kernels.jit import as_kernel_input, kernel, overlap

_MAX_THREADS = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
# Work is counted in pairs of a matrix, most of which need only their bounds tested.
_MIN_WORK_PER_THREAD = 125_000  # less than this is over before a thread wakes
_WORK_TO_READ_A_BOX, _WORK_PER_EXACT_PAIR = 8, 4
_MIN_VECTORISED_ROW = 4 * BLOCK


@cache
def _pool() -> ThreadPoolExecutor:
    """Plain threads that sleep when idle. Numba's own spin against torch's, and do not survive a fork."""
    return ThreadPoolExecutor(_MAX_THREADS, "odtk")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _in_threads(count: int, work_per_item: int, run: Callable[[slice], Any]) -> list[Any]:
    """Call `run` on slices of `count` items, in as many threads as pay, and return its results in order."""
    threads = min(count * work_per_item // _MIN_WORK_PER_THREAD, count // BLOCK, _MAX_THREADS)
    if threads > 1 and "torch" in sys.modules:
        threads = min(threads, sys.modules["torch"].get_num_threads())  # 1 in a data loader's worker
    if threads < 2:
        return [run(slice(0, count))]
    first, *rest = (slice(count * i // threads, count * (i + 1) // threads) for i in range(threads))
    others = _pool().map(run, rest)
    return [run(first), *others]


@kernel
def _all_pairs(
    outer: Any, inner: Any, start: int, stop: int, inner_first: bool, over_union: bool,
    outer_columns: Any, tile: Any, workspace: Any, out: Any, best: Any,
) -> bool:  # fmt: skip
    """Overlap each of `outer` with `inner[start:stop]`, a tile at a time. Fills `out`, or else updates `best`."""
    near, overlaps, picked = workspace
    valid = to_columns(outer, 0, len(outer), outer_columns)
    for offset in range(start, stop, TILE):
        size = min(TILE, stop - offset)
        valid &= to_columns(inner, offset, size, tile)
        for i in range(len(outer)):
            count, whole_tile = 0, False
            for block in range((size + BLOCK - 1) // BLOCK):
                count = pick_near(outer_columns, i, tile, block, picked, count)
                if count > BLOCK + block * BLOCK // 4:  # past a quarter, taking all is cheaper than gathering some
                    count, whole_tile = size, True
                    break
            if not whole_tile:
                gather(tile, picked, count, near)
            others = tile if whole_tile else near
            overlaps_with(box_at(outer_columns, i), others, count, inner_first, over_union, overlaps)

            if out is not None:
                if inner_first:
                    for k in range(count):
                        out[offset + (k if whole_tile else picked[k]), i] = overlaps[k]
                else:
                    row = out[i, offset:]
                    for k in range(size):
                        row[k] = overlaps[k] if whole_tile else 0
                    for k in range(0 if whole_tile else count):
                        row[picked[k]] = overlaps[k]
            if best is not None:
                inner_iou, inner_match, outer_iou, outer_match = best
                for k in range(count):
                    j, iou = offset + (k if whole_tile else picked[k]), overlaps[k]
                    if iou > inner_iou[j]:
                        inner_iou[j], inner_match[j] = iou, i
                    if iou > outer_iou[i]:
                        outer_iou[i], outer_match[i] = iou, j
    return valid


def _run_all_pairs(
    outer: Any, inner: Any, part: slice, inner_first: bool, over_union: bool, out: Any = None, best: Any = None
) -> bool:
    dtype = outer.dtype
    return _all_pairs(
        outer, inner, part.start, part.stop, inner_first, over_union,
        empty_columns(len(outer), dtype), empty_columns(TILE, dtype), empty_workspace(dtype), out, best,
    )  # fmt: skip


def matrix(a: np.ndarray, b: np.ndarray, over_union: bool) -> tuple[np.ndarray, bool]:
    a, b = as_kernel_input(a), as_kernel_input(b)
    by_columns = len(b) < min(len(a), _MIN_VECTORISED_ROW)
    outer, inner = (b, a) if by_columns else (a, b)
    out = (np.zeros if by_columns else np.empty)((len(a), len(b)), a.dtype)

    def fill(part: slice) -> bool:
        return _run_all_pairs(outer, inner, part, by_columns, over_union, out)

    return out, all(_in_threads(len(inner), len(outer) + _WORK_TO_READ_A_BOX, fill))


def best_matches(anchors: np.ndarray, boxes: np.ndarray) -> tuple[tuple[np.ndarray, ...], bool]:
    anchors, boxes = as_kernel_input(anchors), as_kernel_input(boxes)
    anchor_iou, anchor_match = np.zeros(len(anchors), anchors.dtype), np.zeros(len(anchors), np.int64)

    def match(part: slice) -> tuple[np.ndarray, np.ndarray, bool]:
        """Each box's best IoU and anchor among this part of the anchors."""
        iou, index = np.zeros(len(boxes), boxes.dtype), np.zeros(len(boxes), np.int64)
        best = anchor_iou, anchor_match, iou, index
        return iou, index, _run_all_pairs(boxes, anchors, part, inner_first=True, over_union=True, best=best)

    parts = _in_threads(len(anchors), len(boxes) + _WORK_TO_READ_A_BOX, match)
    ious, indices, valid = map(np.array, zip(*parts, strict=True))
    best_part = ious.argmax(0), np.arange(len(boxes))
    return (anchor_iou, anchor_match, ious[best_part], indices[best_part]), bool(valid.all())


@kernel
def _row_by_row(a: Any, b: Any, over_union: bool, a_tile: Any, b_tile: Any, out: Any) -> bool:
    valid = True
    for offset in range(0, len(a), TILE):
        size, overlaps = min(TILE, len(a) - offset), out[offset:]
        valid &= to_columns(a, offset, size, a_tile) & to_columns(b, offset, size, b_tile)
        for k in range(size):
            overlaps[k] = overlap(*(box_at(a_tile, k) + box_at(b_tile, k) + (over_union,)))
    return valid


def paired(a: np.ndarray, b: np.ndarray, over_union: bool) -> tuple[np.ndarray, bool]:
    a, b, out = as_kernel_input(a), as_kernel_input(b), np.empty(len(a), a.dtype)

    def fill(part: slice) -> bool:
        a_tile, b_tile = empty_columns(TILE, a.dtype), empty_columns(TILE, a.dtype)
        return _row_by_row(a[part], b[part], over_union, a_tile, b_tile, out[part])

    return out, all(_in_threads(len(a), _WORK_PER_EXACT_PAIR, fill))
