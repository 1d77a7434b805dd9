"""IoU and best matches in Triton, on torch's tensors and stream. The functions mirror those of `cpu_iou`."""

import torch
import triton
import triton.language as tl

from odtk.geometry._kernels.gpu_tiles import (
    EXTENT_X,
    EXTENT_Y,
    FUSED_ARITHMETIC,
    HALF_WITH_MARGIN,
    Value,
    X,
    Y,
    all_valid,
    any_of,
    flag_invalid,
    on_device,
    overlap,
    read_boxes,
)

_TILE = 64  # boxes that a program of one warp holds in registers
_SMALL_TILE, _SMALL_MATRIX = 32, 1 << 20  # a small matrix is spread over as many programs as it can fill
_PAIRS_PER_PROGRAM = 128
_MAX_PROGRAMS = 32768  # enough to fill any GPU several times over
_MIN_ROW = 16  # shorter rows leave most of a warp idle


def _parts(count: int, size: int) -> int:
    """How many parts of this size hold `count` items; at least one, since the other input must still be checked."""
    return max(-(-count // size), 1)


@triton.jit(do_not_specialize=["outer_count", "outer_per_program", "index_mask"])
def _all_pairs(
    outer: Value, inner: Value, outer_count: Value, inner_count: Value, outer_per_program: Value, error_flag: Value,
    out: Value, inner_match: Value, outer_keys: Value, index_mask: Value,
    inner_first: tl.constexpr, over_union: tl.constexpr, tile_size: tl.constexpr,
) -> None:  # fmt: skip
    """Overlap a tile of `inner` with a run of `outer`. Fills the matrix `out` or, given `outer_keys`, finds matches."""
    j = tl.program_id(0).to(tl.int64) * tile_size + tl.arange(0, tile_size)
    present = j < inner_count
    tile, valid = read_boxes(inner, j, present)
    flag_invalid(error_flag, valid)
    if tl.program_id(0) == 0:
        for start in range(tl.program_id(1) * tile_size, outer_count, tl.num_programs(1) * tile_size):
            index = start + tl.arange(0, tile_size)
            flag_invalid(error_flag, read_boxes(outer, index, index < outer_count)[1])

    best_iou, best_index = tl.zeros_like(tile[X]), tl.zeros((tile_size,), tl.int32)
    first = tl.program_id(1) * outer_per_program
    for i in range(first, tl.minimum(first + outer_per_program, outer_count)):
        row = outer + tl.cast(i, tl.int64) * 5
        w, h = tl.load(row + 2), tl.load(row + 3)
        radius = HALF_WITH_MARGIN * tl.sqrt(w * w + h * h)
        near = tl.abs(tile[X] - tl.load(row)) < tile[EXTENT_X] + radius
        near &= tl.abs(tile[Y] - tl.load(row + 1)) < tile[EXTENT_Y] + radius
        iou = tl.zeros_like(best_iou)
        if any_of(near):
            box, _ = read_boxes(outer, tl.cast(i, tl.int64), i < outer_count)
            iou = overlap(tile, box, over_union) if inner_first else overlap(box, tile, over_union)
            if outer_keys is not None:
                best_index = tl.where(iou > best_iou, i, best_index)
                best_iou = tl.maximum(iou, best_iou)
                # The bits of a positive double sort as it does. Its lowest bits give way to the index, inverted so
                # that the lower index wins a tie.
                key = (iou.to(tl.float64).to(tl.int64, bitcast=True) | index_mask) - j
                tl.atomic_max(outer_keys + i, tl.max(tl.where(iou > 0, key, 0)), sem="relaxed")
        if outer_keys is None:
            offset = j * outer_count + i if inner_first else tl.cast(i, tl.int64) * inner_count + j
            tl.store(out + offset, iou, present)
    if outer_keys is not None:
        tl.store(out + j, best_iou, present)
        tl.store(inner_match + j, best_index, present)


def matrix(a: torch.Tensor, b: torch.Tensor, over_union: bool) -> tuple[torch.Tensor, bool]:
    by_columns = b.shape[0] < min(a.shape[0], _MIN_ROW)
    outer, inner = (b.contiguous(), a.contiguous()) if by_columns else (a.contiguous(), b.contiguous())
    outer_count, inner_count = outer.shape[0], inner.shape[0]
    out, error_flag = a.new_empty(a.shape[0], b.shape[0]), a.new_zeros((), dtype=torch.int32)
    tile_size = _TILE if outer_count * inner_count > _SMALL_MATRIX else _SMALL_TILE
    tiles = _parts(inner_count, tile_size)
    outer_per_program = _parts(outer_count * tiles, _MAX_PROGRAMS)
    with on_device(a):
        _all_pairs[tiles, _parts(outer_count, outer_per_program)](
            outer, inner, outer_count, inner_count, outer_per_program, error_flag, out, None, None, 0,
            by_columns, over_union, tile_size, num_warps=1, **FUSED_ARITHMETIC,
        )  # fmt: skip
        return out, all_valid(error_flag)


def best_matches(anchors: torch.Tensor, boxes: torch.Tensor) -> tuple[tuple[torch.Tensor, ...], bool]:
    anchor_count, box_count = anchors.shape[0], boxes.shape[0]
    anchor_iou, anchor_match = anchors.new_empty(anchor_count), anchors.new_empty(anchor_count, dtype=torch.int64)
    error_flag, index_mask = anchors.new_zeros((), dtype=torch.int32), (1 << anchor_count.bit_length()) - 1
    box_keys = anchors.new_full((box_count,), index_mask, dtype=torch.int64)  # IoU 0 with anchor 0
    with on_device(anchors):
        _all_pairs[(_parts(anchor_count, _TILE),)](
            boxes.contiguous(), anchors.contiguous(), box_count, anchor_count, box_count, error_flag,
            anchor_iou, anchor_match, box_keys, index_mask, True, True, _TILE, num_warps=1, **FUSED_ARITHMETIC,
        )  # fmt: skip
        box_iou, box_match = (box_keys & ~index_mask).view(torch.float64).to(anchors.dtype), ~box_keys & index_mask
        return (anchor_iou, anchor_match, box_iou, box_match), all_valid(error_flag)


@triton.jit(do_not_specialize=["count"])
def _row_by_row(
    a: Value, b: Value, count: Value, error_flag: Value, out: Value, over_union: tl.constexpr, tile_size: tl.constexpr
) -> None:
    i = tl.program_id(0).to(tl.int64) * tile_size + tl.arange(0, tile_size)
    first, first_valid = read_boxes(a, i, i < count)
    second, second_valid = read_boxes(b, i, i < count)
    flag_invalid(error_flag, first_valid & second_valid)
    tl.store(out + i, overlap(first, second, over_union), i < count)


def paired(a: torch.Tensor, b: torch.Tensor, over_union: bool) -> tuple[torch.Tensor, bool]:
    count = a.shape[0]
    out, error_flag = a.new_empty(count), a.new_zeros((), dtype=torch.int32)
    with on_device(a):
        _row_by_row[(_parts(count, _PAIRS_PER_PROGRAM),)](
            a.contiguous(), b.contiguous(), count, error_flag, out, over_union, _PAIRS_PER_PROGRAM, **FUSED_ARITHMETIC
        )
        return out, all_valid(error_flag)
