"""Greedy NMS in Triton, with nothing left to the host.

Boxes are ranked best first and handled in words of 32, a warp's width. For one chunk of ranks at a time, `_rivals`
finds which better boxes each box overlaps too much, `_decide` works out who survives, and `_strike` lets the survivors
drop their neighbours in all later chunks.

A word's state is 64 bits: the low half marks the boxes that are kept, the high half those that are decided.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from odtk.geometry._kernels.gpu_tiles import Value, any_of, measure, on_device, read_boxes, report

_CHUNK = 256  # words: a box's bits for one chunk fit in the registers of `_decide`
_LANES = 64  # programs that share the search for one word's rivals


@triton.jit
def _bit(lane: Value) -> Value:
    return tl.full((), 1, tl.int64) << lane.to(tl.int64)


@triton.jit
def _lowest(bits: Value) -> Value:
    """The position of the lowest of 32 bits that is set, read from the exponent of its value; 0 if none is."""
    return tl.maximum((((bits & -bits).to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255) - 127, 0)


@triton.jit
def _load(columns: Value, size: Value, i: Value) -> Value:
    at = columns + i
    return (
        tl.load(at), tl.load(at + size), tl.load(at + 2 * size), tl.load(at + 3 * size),
        tl.load(at + 4 * size), tl.load(at + 5 * size), tl.load(at + 6 * size), tl.load(at + 7 * size),
    )  # fmt: skip


@triton.jit(do_not_specialize=["count", "words"])
def _lay_out(
    boxes: Value, order: Value, scores: Value, labels: Value, counts: Value, count: Value, words: Value,
    columns: Value, groups: Value, states: Value, flag: Value,
) -> None:  # fmt: skip
    """Write each word's boxes as columns in rank order, and its first state: only rows past the end are decided."""
    word, image, lane = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.arange(0, 32)
    rank, size = word * 32 + lane, words * 32
    present = rank < (count if counts is None else tl.minimum(tl.load(counts + image), count))
    index = image * count + (rank if order is None else tl.load(order + image * count + rank, present, 0))
    box, valid = read_boxes(boxes, index, present)
    if flag is not None:
        report(flag, valid & (tl.load(scores + index, present, 0.0) * 0 == 0))
    for row in tl.static_range(8):
        tl.store(columns + (image * 8 + row) * size + rank, box[row])
    if labels is not None:
        tl.store(groups + image * size + rank, tl.load(labels + index, present, 0))
    tl.store(states + image * words + word, tl.sum(tl.where(present, 0, _bit(lane + 32))))


@triton.jit(do_not_specialize=["words", "first"])
def _rivals(
    columns: Value, groups: Value, states: Value, words: Value, first: Value, threshold: tl.float64, rivals: Value,
    span: tl.constexpr,
) -> None:  # fmt: skip
    """Set, for each box of the chunk, a bit for each better box of the chunk that would drop it."""
    word, image, lane = tl.program_id(0), tl.program_id(2).to(tl.int64), tl.arange(0, 32)
    size = words * 32
    columns += image * 8 * size
    if (tl.program_id(1) <= word) & (tl.load(states + image * words + first + word) >> 32 != -1):
        i = (first + word) * 32 + lane
        box = _load(columns, size, i)
        group = 0 if groups is None else tl.load(groups + image * size + i)
        for other in range(tl.program_id(1), word + 1, tl.num_programs(1)):
            start = (first + other) * 32
            waiting, found = tl.zeros((32,), tl.int32), tl.zeros((32,), tl.int32)
            for k in tl.static_range(31, -1, -1):
                at = columns + start + k
                near = tl.abs(tl.load(at) - box[0]) < tl.load(at + 6 * size) + box[6]
                near &= tl.abs(tl.load(at + size) - box[1]) < tl.load(at + 7 * size) + box[7]
                if groups is not None:
                    near &= tl.load(groups + image * size + start + k) == group
                waiting = waiting << 1 | near.to(tl.int32)
            waiting &= tl.where(other == word, (_bit(lane) - 1).to(tl.int32), -1)  # only better boxes
            while any_of(waiting != 0):  # each thread measures only the boxes near its own
                iou = measure(_load(columns, size, start + _lowest(waiting)), box, True)
                found |= tl.where(iou > tl.cast(threshold, iou.dtype), waiting & -waiting, 0)
                waiting &= waiting - 1
            tl.store(rivals + ((image * tl.num_programs(0) + word) * 32 + lane) * span + other, found)


@triton.jit(do_not_specialize=["count", "words", "first"])
def _decide(
    rivals: Value, states: Value, count: Value, words: Value, first: Value, keep: Value, span: tl.constexpr
) -> None:
    """Drop a box once one of its rivals is kept, and keep it once all are dropped.

    The words of a chunk do this at the same time, so it takes as many rounds as the longest chain of rivals. A word
    waits only for words before it, whose programs have started before its own.
    """
    word, image, lane = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.arange(0, 32)
    states += image * words + first
    state = tl.load(states + word)
    if state >> 32 != -1:
        other = tl.arange(0, span)[None, :]
        mine = tl.load(
            rivals + ((image * tl.num_programs(0) + word) * 32 + lane[:, None]) * span + other, other <= word, 0
        )
        while state >> 32 != -1:
            seen = tl.where(other == word, state, tl.load(states + other, other < word, 0, volatile=True))
            beaten, unsure = (mine & seen.to(tl.int32)) != 0, (mine & ~(seen >> 32).to(tl.int32)) != 0
            worst = tl.max(tl.where(beaten, 2, unsure.to(tl.int32)), 1)
            news = tl.where(worst == 1, 0, _bit(lane + 32)) | tl.where(worst == 0, _bit(lane), 0)
            state |= tl.sum(tl.where((state & _bit(lane + 32)) == 0, news, 0))
            tl.atomic_xchg(states + word, state, sem="relaxed")
    rank = (first + word) * 32 + lane
    tl.store(keep + image * count + rank, (state & _bit(lane)) != 0, rank < count)


@triton.jit(do_not_specialize=["words", "first", "stop"])
def _strike(
    columns: Value,
    groups: Value,
    states: Value,
    patches: Value,
    words: Value,
    first: Value,
    stop: Value,
    threshold: tl.float64,
) -> None:
    """Drop those of a patch of 32 neighbours that come after the chunk and lose to a box that it kept."""
    image, lane = tl.program_id(1).to(tl.int64), tl.arange(0, 32)
    size = words * 32
    columns += image * 8 * size
    states += image * words
    i = tl.load(patches + image * size + tl.program_id(0) * 32 + lane).to(tl.int32)
    undecided = (tl.load(states + i // 32) & _bit(i % 32 + 32)) == 0
    if any_of(undecided):
        box, far = _load(columns, size, i), float("inf")
        left, right = (
            tl.min(tl.where(undecided, box[0] - box[6], far)),
            tl.max(tl.where(undecided, box[0] + box[6], -far)),
        )
        top, bottom = (
            tl.min(tl.where(undecided, box[1] - box[7], far)),
            tl.max(tl.where(undecided, box[1] + box[7], -far)),
        )
        beaten = tl.zeros((32,), tl.int1)
        for word in range(first, stop):
            other = _load(columns, size, word * 32 + lane)
            near = (other[0] - other[6] <= right) & (other[0] + other[6] >= left)
            near &= (other[1] - other[7] <= bottom) & (other[1] + other[7] >= top)
            waiting = tl.sum(near.to(tl.int32) << lane) & tl.load(states + word).to(tl.int32)
            while waiting != 0:
                j = word * 32 + _lowest(waiting)
                iou = measure(_load(columns, size, j), box, True)
                loses = iou > tl.cast(threshold, iou.dtype)
                if groups is not None:
                    loses &= tl.load(groups + image * size + j) == tl.load(groups + image * size + i)
                beaten |= loses
                waiting &= waiting - 1
        tl.atomic_or(states + i // 32, _bit(i % 32 + 32), beaten & undecided, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def _collect(order: Value, keep: Value, count: Value, kept: Value, totals: Value, width: tl.constexpr) -> None:
    """Pack an image's kept indices to the front of its row, and count them."""
    row, total = tl.program_id(0).to(tl.int64) * count, 0
    for start in range(0, count, width):
        rank = start + tl.arange(0, width)
        chosen = tl.load(keep + row + rank, rank < count, 0).to(tl.int32)
        index = tl.load(order + row + rank, rank < count)
        tl.store(kept + row + total + tl.cumsum(chosen, 0) - 1, index, chosen != 0)
        total += tl.sum(chosen)
    tl.store(totals + tl.program_id(0) + 1, total)


def _patches(columns: torch.Tensor) -> torch.Tensor:
    """An order in which each 32 boxes lie close together: by strip of x, then by y."""
    size = columns.shape[2]
    x_rank, y_rank = columns[:, :2].argsort(2).argsort(2).unbind(1)
    return (x_rank // (32 * math.isqrt(size // 32)) * size + y_rank).argsort(1)


def _suppress(
    boxes: torch.Tensor, threshold: float, order: Any, scores: Any, labels: Any, counts: Any, flag: Any
) -> torch.Tensor:
    """Which ranks of contiguous (N, 5) or (B, N, 5) boxes are kept. Any of the last five arguments may be None."""
    keep = boxes.new_empty(boxes.shape[:-1], dtype=torch.bool)
    if not keep.numel():
        return keep
    count = keep.shape[-1]
    images, words = keep.numel() // count, -(-count // 32)
    span = min(32, _CHUNK) if words <= 32 else _CHUNK  # two sizes, so two compilations at most
    columns, states = boxes.new_empty(images, 8, words * 32), boxes.new_empty(images, words, dtype=torch.int64)
    groups = None if labels is None else labels.new_empty(images, words * 32)
    rivals = boxes.new_empty(images, min(words, span), 32, span, dtype=torch.int32)
    _lay_out[words, images](
        boxes, order, scores, labels, counts, count, words, columns, groups, states, flag, num_warps=1
    )
    patches = _patches(columns) if words > span else None
    for first in range(0, words, span):
        stop = min(first + span, words)
        lanes = min(stop - first, _LANES)
        _rivals[stop - first, lanes, images](
            columns, groups, states, words, first, threshold, rivals, span, num_warps=1
        )
        _decide[stop - first, images](rivals, states, count, words, first, keep, span, num_warps=8)
        if stop < words:
            _strike[words, images](columns, groups, states, patches, words, first, stop, threshold, num_warps=1)
    return keep


def nms_mask(boxes: torch.Tensor, labels: torch.Tensor, counts: torch.Tensor, iou_threshold: float) -> torch.Tensor:
    """(B, K, 5) boxes sorted best first, (B, K) labels and (B,) counts of real rows -> (B, K), true where kept.

    Nothing is checked, no shape depends on the data and nothing waits, so this can be captured in a CUDA graph.
    """
    boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32)).contiguous()
    with on_device(boxes):
        return _suppress(boxes, float(iou_threshold), None, None, labels.contiguous(), counts.contiguous(), None)


def nms(
    boxes: torch.Tensor, scores: torch.Tensor, threshold: float, labels: torch.Tensor | None
) -> tuple[list[torch.Tensor], bool]:
    """For (N, 5) or (B, N, 5) boxes: each image's kept indices, and whether the input was valid."""
    scores, labels = scores.contiguous(), None if labels is None else labels.contiguous()
    images, count = scores.shape if scores.ndim == 2 else (1, *scores.shape)
    order = scores.argsort(dim=-1, descending=True, stable=True)
    kept, verdict = order.new_empty(images * count), order.new_zeros(1 + images)  # the flag, then the totals
    if images and count:
        with on_device(boxes):
            keep = _suppress(boxes.contiguous(), threshold, order, scores, labels, None, verdict)
            _collect[(images,)](order, keep, count, kept, verdict, 4096, num_warps=16)
    faulty, *totals = verdict.tolist()  # the only wait
    return [kept[image * count : image * count + total] for image, total in enumerate(totals)], not faulty
