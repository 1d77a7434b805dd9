"""IoU and assignment on the CPU. Each function takes arrays of one precision, and also says if all boxes were valid."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
import numpy as np

from odtk.geometry._kernels.cpu_tiles import (
    TILE,
    WORD,
    column,
    columns,
    gather,
    lay_out,
    measure,
    pick_near,
    plain,
    workspace,
)
from odtk.geometry._kernels.jit import kernel, overlap

_CORES = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
_PAIRS_A_THREAD = 125_000  # less work than this is over before a thread wakes


@cache
def _pool() -> ThreadPoolExecutor:
    """Plain threads that sleep when idle. Numba's own spin against torch's, and do not survive a fork."""
    return ThreadPoolExecutor(_CORES, "odtk")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _share(count: int, cost: int, work: Callable[[slice], Any]) -> list[Any]:
    """Run `work` on slices of `count` items that cost `cost` pairs each, and return its results in order."""
    threads = min(count * cost // _PAIRS_A_THREAD, count // WORD, _CORES)
    if threads > 1 and "torch" in sys.modules:
        threads = min(threads, sys.modules["torch"].get_num_threads())  # 1 in a data loader's worker
    if threads < 2:
        return [work(slice(0, count))]
    first, *rest = (slice(count * i // threads, count * (i + 1) // threads) for i in range(threads))
    others = _pool().map(work, rest)
    return [work(first), *others]


@kernel
def _sweep(
    few: Any, many: Any, start: int, stop: int, many_first: bool, over_union: bool,
    one: Any, tile: Any, room: Any, out: Any, best: Any,
) -> bool:  # fmt: skip
    """Measure each of `few` against `many[start:stop]`, a tile at a time. Fills `out`, or else updates `best`."""
    near, values, picked = room
    valid = lay_out(few, 0, len(few), one)
    for offset in range(start, stop, TILE):
        size = min(TILE, stop - offset)
        valid &= lay_out(many, offset, size, tile)
        for i in range(len(few)):
            count, crowded = 0, False
            for word in range((size + WORD - 1) // WORD):
                count = pick_near(one, i, tile, word, picked, count)
                if count > WORD + word * WORD // 4:  # past a quarter, measuring all is cheaper than gathering some
                    count, crowded = size, True
                    break
            if not crowded:
                gather(tile, picked, count, near)
            measure(column(one, i), tile if crowded else near, count, many_first, over_union, values)

            if out is not None:
                if many_first:
                    for k in range(count):
                        out[offset + (k if crowded else picked[k]), i] = values[k]
                else:
                    row = out[i, offset:]
                    for k in range(size):
                        row[k] = values[k] if crowded else 0
                    for k in range(0 if crowded else count):
                        row[picked[k]] = values[k]
            if best is not None:
                many_iou, many_index, few_iou, few_index = best
                for k in range(count):
                    j, value = offset + (k if crowded else picked[k]), values[k]
                    if value > many_iou[j]:
                        many_iou[j], many_index[j] = value, i
                    if value > few_iou[i]:
                        few_iou[i], few_index[i] = value, j
    return valid


def _run(few: Any, many: Any, part: slice, many_first: bool, over_union: bool, out: Any, best: Any) -> bool:
    one, tile = columns(len(few), few.dtype), columns(TILE, few.dtype)
    return _sweep(few, many, part.start, part.stop, many_first, over_union, one, tile, workspace(few.dtype), out, best)


def matrix(a: np.ndarray, b: np.ndarray, over_union: bool) -> tuple[np.ndarray, bool]:
    tall = len(b) < min(len(a), 4 * WORD)  # rows too short for vectors: go down the columns instead
    few, many = (plain(b), plain(a)) if tall else (plain(a), plain(b))
    out = (np.zeros if tall else np.empty)((len(a), len(b)), a.dtype)
    valid = _share(len(many), len(few) + 8, lambda part: _run(few, many, part, tall, over_union, out, None))
    return out, all(valid)


def best_matches(anchors: np.ndarray, boxes: np.ndarray) -> tuple[tuple[np.ndarray, ...], bool]:
    anchors, boxes = plain(anchors), plain(boxes)
    anchor_iou, anchor_box = np.zeros(len(anchors), anchors.dtype), np.zeros(len(anchors), np.int64)

    def match(part: slice) -> tuple[np.ndarray, np.ndarray, bool]:
        iou, index = np.zeros(len(boxes), boxes.dtype), np.zeros(len(boxes), np.int64)
        return iou, index, _run(boxes, anchors, part, True, True, None, (anchor_iou, anchor_box, iou, index))

    ious, indices, valid = map(np.array, zip(*_share(len(anchors), len(boxes) + 8, match), strict=True))
    winner = ious.argmax(0), np.arange(len(boxes))
    return (anchor_iou, anchor_box, ious[winner], indices[winner]), bool(valid.all())


@kernel
def _pairs(a: Any, b: Any, over_union: bool, first: Any, second: Any, out: Any) -> bool:
    valid = True
    for offset in range(0, len(a), TILE):
        size, values = min(TILE, len(a) - offset), out[offset:]
        valid &= lay_out(a, offset, size, first) & lay_out(b, offset, size, second)
        for k in range(size):
            values[k] = overlap(*(column(first, k) + column(second, k) + (over_union,)))
    return valid


def paired(a: np.ndarray, b: np.ndarray, over_union: bool) -> tuple[np.ndarray, bool]:
    a, b, out = plain(a), plain(b), np.empty(len(a), a.dtype)

    def pairs(part: slice) -> bool:
        return _pairs(a[part], b[part], over_union, columns(TILE, a.dtype), columns(TILE, a.dtype), out[part])

    return out, all(_share(len(a), 4, pairs))
