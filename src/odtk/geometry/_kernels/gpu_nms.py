"""Greedy NMS in Triton, with nothing left to the host.

Boxes are ranked best first and handled in blocks of 32, which is both a warp's width and the bits of an int32. For one
chunk of blocks at a time, `_find_suppressors` finds the better boxes that each box overlaps too much, `_decide` works
out which boxes are kept, and `_suppress_later` lets those drop their neighbours in all later chunks.

A block's state is 64 bits: the low half marks the boxes that are kept, the high half those that are decided.
"""

import math

import torch
import triton
import triton.language as tl

from odtk.geometry._kernels.gpu_tiles import (
    EXTENT_X,
    EXTENT_Y,
    FUSED_ARITHMETIC,
    INTEGER_ARITHMETIC,
    Value,
    X,
    Y,
    any_of,
    flag_invalid,
    on_device,
    overlap,
    read_boxes,
)

_ROWS = 8  # the numbers that describe a box in a kernel
_CHUNK_BLOCKS = 256  # a box's bits for one chunk fit in the registers of `_decide`
_SMALL_CHUNK_BLOCKS = 32  # with only two sizes of chunk, each kernel is compiled at most twice
_PROGRAMS_PER_BLOCK = 64  # that share the search for one block's suppressors
_RANKS_PER_PASS = 4096  # of `_collect_kept`


@triton.jit
def _bit(position: Value) -> Value:
    return tl.full((), 1, tl.int64) << position.to(tl.int64)


@triton.jit
def _decided_bit(lane: Value) -> Value:
    return _bit(lane + 32)


@triton.jit
def _has_undecided(state: Value) -> Value:
    return state >> 32 != -1


@triton.jit
def _lowest_bit(bits: Value) -> Value:
    """The position of the lowest of 32 bits that is set, read from the exponent of its value; 0 if none is."""
    return tl.maximum((((bits & -bits).to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255) - 127, 0)


@triton.jit
def _box_at(columns: Value, size: Value, i: Value) -> Value:
    at = columns + i
    return (
        tl.load(at), tl.load(at + size), tl.load(at + 2 * size), tl.load(at + 3 * size),
        tl.load(at + 4 * size), tl.load(at + 5 * size), tl.load(at + 6 * size), tl.load(at + 7 * size),
    )  # fmt: skip


@triton.jit(do_not_specialize=["count", "blocks"])
def _to_columns(
    boxes: Value, order: Value, scores: Value, labels: Value, counts: Value, count: Value, blocks: Value,
    columns: Value, ranked_labels: Value, states: Value, error_flag: Value,
) -> None:  # fmt: skip
    """Write each block's boxes as columns in rank order, and its first state: only rows past the end are decided."""
    block, image, lane = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.arange(0, 32)
    rank, size = block * 32 + lane, blocks * 32
    present = rank < (count if counts is None else tl.minimum(tl.load(counts + image), count))
    index = image * count + (rank if order is None else tl.load(order + image * count + rank, present, 0))
    box, valid = read_boxes(boxes, index, present)
    if error_flag is not None:
        score_is_finite = tl.load(scores + index, present, 0.0) * 0 == 0
        flag_invalid(error_flag, valid & score_is_finite)
    for row in tl.static_range(8):
        tl.store(columns + (image * 8 + row) * size + rank, box[row])
    if labels is not None:
        tl.store(ranked_labels + image * size + rank, tl.load(labels + index, present, 0))
    tl.store(states + image * blocks + block, tl.sum(tl.where(present, 0, _decided_bit(lane))))


@triton.jit(do_not_specialize=["blocks", "first"])
def _find_suppressors(
    columns: Value, labels: Value, states: Value, blocks: Value, first: Value, threshold: tl.float64,
    suppressors: Value, chunk_blocks: tl.constexpr,
) -> None:  # fmt: skip
    """For each box of the chunk that starts at block `first`, set a bit for each better one that would drop it."""
    block, image, lane = tl.program_id(0), tl.program_id(2).to(tl.int64), tl.arange(0, 32)
    size = blocks * 32
    columns += image * 8 * size
    if (tl.program_id(1) <= block) & _has_undecided(tl.load(states + image * blocks + first + block)):
        i = (first + block) * 32 + lane
        box = _box_at(columns, size, i)
        label = 0 if labels is None else tl.load(labels + image * size + i)
        for other in range(tl.program_id(1), block + 1, tl.num_programs(1)):
            start = (first + other) * 32
            untested, found = tl.zeros((32,), tl.int32), tl.zeros((32,), tl.int32)
            for k in tl.static_range(31, -1, -1):
                at = columns + start + k
                near = tl.abs(tl.load(at) - box[X]) < tl.load(at + EXTENT_X * size) + box[EXTENT_X]
                near &= tl.abs(tl.load(at + size) - box[Y]) < tl.load(at + EXTENT_Y * size) + box[EXTENT_Y]
                if labels is not None:
                    near &= tl.load(labels + image * size + start + k) == label
                untested = untested << 1 | near.to(tl.int32)
            untested &= tl.where(other == block, (_bit(lane) - 1).to(tl.int32), -1)  # only better boxes
            while any_of(untested != 0):  # each thread computes the IoU only of the boxes near its own
                iou = overlap(_box_at(columns, size, start + _lowest_bit(untested)), box, True)
                found |= tl.where(iou > tl.cast(threshold, iou.dtype), untested & -untested, 0)
                untested &= untested - 1
            tl.store(suppressors + ((image * tl.num_programs(0) + block) * 32 + lane) * chunk_blocks + other, found)


# What `_decide` knows of a box from one block of its suppressors. The highest over all blocks holds.
_KEEP, _WAIT, _DROP = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@triton.jit(do_not_specialize=["count", "blocks", "first"])
def _decide(
    suppressors: Value, states: Value, count: Value, blocks: Value, first: Value, keep: Value,
    chunk_blocks: tl.constexpr,
) -> None:  # fmt: skip
    """Drop a box once one of its suppressors is kept, and keep it once all of them are dropped.

    The blocks of a chunk do this at the same time, so it takes as many rounds as the longest chain of suppressors. A
    block waits only for blocks before it, whose programs have started before its own.
    """
    block, image, lane = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.arange(0, 32)
    states += image * blocks + first
    state = tl.load(states + block)
    if _has_undecided(state):
        other = tl.arange(0, chunk_blocks)[None, :]
        rows = suppressors + ((image * tl.num_programs(0) + block) * 32 + lane[:, None]) * chunk_blocks
        own = tl.load(rows + other, other <= block, 0)
        while _has_undecided(state):
            latest = tl.where(other == block, state, tl.load(states + other, other < block, 0, volatile=True))
            one_is_kept = (own & latest.to(tl.int32)) != 0
            one_is_undecided = (own & ~(latest >> 32).to(tl.int32)) != 0
            outcome = tl.max(tl.where(one_is_kept, _DROP, one_is_undecided.to(tl.int32)), 1)
            new_bits = tl.where(outcome == _WAIT, 0, _decided_bit(lane)) | tl.where(outcome == _KEEP, _bit(lane), 0)
            state |= tl.sum(tl.where((state & _decided_bit(lane)) == 0, new_bits, 0))
            tl.atomic_xchg(states + block, state, sem="relaxed")
    rank = (first + block) * 32 + lane
    tl.store(keep + image * count + rank, (state & _bit(lane)) != 0, rank < count)


@triton.jit(do_not_specialize=["blocks", "first", "stop"])
def _suppress_later(
    columns: Value, labels: Value, states: Value, by_position: Value, blocks: Value, first: Value, stop: Value,
    threshold: tl.float64,
) -> None:  # fmt: skip
    """Of 32 boxes that lie close together, drop the undecided ones that overlap a box which the chunk has kept."""
    image, lane = tl.program_id(1).to(tl.int64), tl.arange(0, 32)
    size = blocks * 32
    columns += image * 8 * size
    states += image * blocks
    i = tl.load(by_position + image * size + tl.program_id(0) * 32 + lane).to(tl.int32)
    undecided = (tl.load(states + i // 32) & _decided_bit(i % 32)) == 0
    if any_of(undecided):
        box, infinity = _box_at(columns, size, i), float("inf")
        left = tl.min(tl.where(undecided, box[X] - box[EXTENT_X], infinity))
        right = tl.max(tl.where(undecided, box[X] + box[EXTENT_X], -infinity))
        top = tl.min(tl.where(undecided, box[Y] - box[EXTENT_Y], infinity))
        bottom = tl.max(tl.where(undecided, box[Y] + box[EXTENT_Y], -infinity))
        dropped = tl.zeros((32,), tl.int1)
        for block in range(first, stop):
            other = _box_at(columns, size, block * 32 + lane)
            near = (other[X] - other[EXTENT_X] <= right) & (other[X] + other[EXTENT_X] >= left)
            near &= (other[Y] - other[EXTENT_Y] <= bottom) & (other[Y] + other[EXTENT_Y] >= top)
            untested = tl.sum(near.to(tl.int32) << lane) & tl.load(states + block).to(tl.int32)  # near, and kept
            while untested != 0:
                j = block * 32 + _lowest_bit(untested)
                iou = overlap(_box_at(columns, size, j), box, True)
                conflicts = iou > tl.cast(threshold, iou.dtype)
                if labels is not None:
                    conflicts &= tl.load(labels + image * size + j) == tl.load(labels + image * size + i)
                dropped |= conflicts
                untested &= untested - 1
        tl.atomic_or(states + i // 32, _decided_bit(i % 32), dropped & undecided, sem="relaxed")


@triton.jit(do_not_specialize=["count"])
def _collect_kept(order: Value, keep: Value, count: Value, kept: Value, summary: Value, width: tl.constexpr) -> None:
    """Pack an image's kept indices to the front of its row, and count them."""
    row, total = tl.program_id(0).to(tl.int64) * count, 0
    for start in range(0, count, width):
        rank = start + tl.arange(0, width)
        is_kept = tl.load(keep + row + rank, rank < count, 0).to(tl.int32)
        index = tl.load(order + row + rank, rank < count)
        tl.store(kept + row + total + tl.cumsum(is_kept, 0) - 1, index, is_kept != 0)
        total += tl.sum(is_kept)
    tl.store(summary + tl.program_id(0) + 1, total)


def _spatial_order(columns: torch.Tensor) -> torch.Tensor:
    """An order in which each 32 boxes lie close together: by strip of x, then by y."""
    size = columns.shape[2]
    x_rank, y_rank = columns[:, :2].argsort(2).argsort(2).unbind(1)
    return (x_rank // (32 * math.isqrt(size // 32)) * size + y_rank).argsort(1)


def keep_mask(
    boxes: torch.Tensor,
    threshold: float,
    *,
    labels: torch.Tensor | None,
    counts: torch.Tensor | None = None,
    order: torch.Tensor | None = None,
    scores: torch.Tensor | None = None,
    error_flag: torch.Tensor | None = None,
) -> torch.Tensor:
    """Which ranks of (N, 5) or (B, N, 5) boxes are kept. All tensors are contiguous.

    `counts` are each image's real rows, and `order` ranks boxes that are not yet sorted. Given an `error_flag`, the
    boxes and `scores` are checked.
    """
    keep = boxes.new_empty(boxes.shape[:-1], dtype=torch.bool)
    if not keep.numel():
        return keep
    count = keep.shape[-1]
    images, blocks = keep.numel() // count, -(-count // 32)
    chunk_blocks = min(_SMALL_CHUNK_BLOCKS, _CHUNK_BLOCKS) if blocks <= _SMALL_CHUNK_BLOCKS else _CHUNK_BLOCKS
    columns, states = boxes.new_empty(images, _ROWS, blocks * 32), boxes.new_empty(images, blocks, dtype=torch.int64)
    ranked_labels = None if labels is None else labels.new_empty(images, blocks * 32)
    suppressors = boxes.new_empty(images, min(blocks, chunk_blocks), 32, chunk_blocks, dtype=torch.int32)
    _to_columns[blocks, images](
        boxes, order, scores, labels, counts, count, blocks, columns, ranked_labels, states, error_flag,
        num_warps=1, **FUSED_ARITHMETIC,
    )  # fmt: skip
    by_position = _spatial_order(columns) if blocks > chunk_blocks else None
    for first in range(0, blocks, chunk_blocks):
        stop = min(first + chunk_blocks, blocks)
        _find_suppressors[stop - first, min(stop - first, _PROGRAMS_PER_BLOCK), images](
            columns, ranked_labels, states, blocks, first, threshold, suppressors, chunk_blocks,
            num_warps=1, **FUSED_ARITHMETIC,
        )  # fmt: skip
        _decide[stop - first, images](
            suppressors, states, count, blocks, first, keep, chunk_blocks, num_warps=8, **INTEGER_ARITHMETIC
        )
        if stop < blocks:
            _suppress_later[blocks, images](
                columns, ranked_labels, states, by_position, blocks, first, stop, threshold,
                num_warps=1, **FUSED_ARITHMETIC,
            )  # fmt: skip
    return keep


def nms(
    boxes: torch.Tensor, scores: torch.Tensor, threshold: float, labels: torch.Tensor | None
) -> tuple[list[torch.Tensor], bool]:
    """For (N, 5) or (B, N, 5) boxes: each image's kept indices, and whether the input was valid."""
    boxes, scores, labels = boxes.contiguous(), scores.contiguous(), None if labels is None else labels.contiguous()
    images, count = scores.shape if scores.ndim == 2 else (1, *scores.shape)
    order = scores.argsort(dim=-1, descending=True, stable=True)
    kept = order.new_empty(images * count)
    summary = order.new_zeros(1 + images)  # the error flag, then how many each image keeps: one copy reads them all
    if images and count:
        with on_device(boxes):
            keep = keep_mask(boxes, threshold, labels=labels, order=order, scores=scores, error_flag=summary)
            _collect_kept[(images,)](
                order, keep, count, kept, summary, _RANKS_PER_PASS, num_warps=16, **INTEGER_ARITHMETIC
            )
    invalid, *totals = summary.tolist()  # the only wait
    return [kept[image * count : image * count + total] for image, total in enumerate(totals)], not invalid
