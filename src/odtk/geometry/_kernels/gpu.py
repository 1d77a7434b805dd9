"""IoU and assignment in Triton, on torch's tensors and stream. The functions mirror those of `cpu`."""

import torch
import triton
import triton.language as tl

from odtk.geometry._kernels.gpu_nms import nms_mask as nms_mask
from odtk.geometry._kernels.gpu_tiles import Value, any_of, measure, on_device, read_boxes, report, stayed_clear

_WIDTH = 64  # boxes that a program of one warp holds in registers
_PROGRAMS = 32768  # enough to fill any GPU several times over


@triton.jit(do_not_specialize=["few_count", "depth", "index_mask"])
def _sweep(
    few: Value, many: Value, few_count: Value, many_count: Value, depth: Value, flag: Value,
    out: Value, many_index: Value, few_keys: Value, index_mask: Value,
    many_first: tl.constexpr, over_union: tl.constexpr, width: tl.constexpr,
) -> None:  # fmt: skip
    """Measure `width` of `many` against `depth` of `few`. Fills the matrix `out` or, given `few_keys`, matches."""
    j = tl.program_id(0).to(tl.int64) * width + tl.arange(0, width)
    present = j < many_count
    tile, valid = read_boxes(many, j, present)
    report(flag, valid)
    if tl.program_id(0) == 0:
        for start in range(tl.program_id(1) * width, few_count, tl.num_programs(1) * width):
            index = start + tl.arange(0, width)
            report(flag, read_boxes(few, index, index < few_count)[1])

    best, best_index = tl.zeros_like(tile[0]), tl.zeros((width,), tl.int32)
    first = tl.program_id(1) * depth
    for i in range(first, tl.minimum(first + depth, few_count)):
        row = few + tl.cast(i, tl.int64) * 5
        w, h = tl.load(row + 2), tl.load(row + 3)
        radius = 0.50001 * tl.sqrt(w * w + h * h)
        near = (tl.abs(tile[0] - tl.load(row)) < tile[6] + radius) & (
            tl.abs(tile[1] - tl.load(row + 1)) < tile[7] + radius
        )
        iou = tl.zeros_like(best)
        if any_of(near):
            one, _ = read_boxes(few, tl.cast(i, tl.int64), i < few_count)
            iou = measure(tile, one, over_union) if many_first else measure(one, tile, over_union)
            if few_keys is not None:
                best_index = tl.where(iou > best, i, best_index)
                best = tl.maximum(iou, best)
                # The bits of a double sort as it does. Its last ones make room for the index, lowest on top.
                key = (iou.to(tl.float64).to(tl.int64, bitcast=True) | index_mask) - j
                tl.atomic_max(few_keys + i, tl.max(tl.where(iou > 0, key, 0)), sem="relaxed")
        if few_keys is None:
            place = j * few_count + i if many_first else tl.cast(i, tl.int64) * many_count + j
            tl.store(out + place, iou, present)
    if few_keys is not None:
        tl.store(out + j, best, present)
        tl.store(many_index + j, best_index, present)


def matrix(a: torch.Tensor, b: torch.Tensor, over_union: bool) -> tuple[torch.Tensor, bool]:
    tall = b.shape[0] < min(a.shape[0], 16)  # rows too short to fill a warp: go down the columns instead
    few, many = (b.contiguous(), a.contiguous()) if tall else (a.contiguous(), b.contiguous())
    rows, columns = few.shape[0], many.shape[0]
    out, flag = a.new_empty(a.shape[0], b.shape[0]), a.new_zeros((), dtype=torch.int32)
    width = _WIDTH if rows * columns > 1 << 20 else 32  # small jobs spread as widely as they can
    tiles = max(-(-columns // width), 1)
    depth = max(-(-rows * tiles // _PROGRAMS), 1)
    with on_device(a):
        _sweep[tiles, max(-(-rows // depth), 1)](
            few, many, rows, columns, depth, flag, out, None, None, 0, tall, over_union, width, num_warps=1
        )
        return out, stayed_clear(flag)


def best_matches(anchors: torch.Tensor, boxes: torch.Tensor) -> tuple[tuple[torch.Tensor, ...], bool]:
    count, rows = anchors.shape[0], boxes.shape[0]
    anchor_iou, anchor_box = anchors.new_empty(count), anchors.new_empty(count, dtype=torch.int64)
    flag, index_mask = anchors.new_zeros((), dtype=torch.int32), (1 << count.bit_length()) - 1
    keys = anchors.new_full((rows,), index_mask, dtype=torch.int64)  # IoU 0 with anchor 0
    with on_device(anchors):
        _sweep[(max(-(-count // _WIDTH), 1),)](
            boxes.contiguous(), anchors.contiguous(), rows, count, rows, flag, anchor_iou, anchor_box, keys, index_mask,
            True, True, _WIDTH, num_warps=1,
        )  # fmt: skip
        box_iou = (keys & ~index_mask).view(torch.float64).to(anchors.dtype)
        return (anchor_iou, anchor_box, box_iou, ~keys & index_mask), stayed_clear(flag)


@triton.jit(do_not_specialize=["count"])
def _pairs(
    a: Value, b: Value, count: Value, flag: Value, out: Value, over_union: tl.constexpr, width: tl.constexpr
) -> None:
    i = tl.program_id(0).to(tl.int64) * width + tl.arange(0, width)
    first, first_valid = read_boxes(a, i, i < count)
    second, second_valid = read_boxes(b, i, i < count)
    report(flag, first_valid & second_valid)
    tl.store(out + i, measure(first, second, over_union), i < count)


def paired(a: torch.Tensor, b: torch.Tensor, over_union: bool) -> tuple[torch.Tensor, bool]:
    count = a.shape[0]
    out, flag = a.new_empty(count), a.new_zeros((), dtype=torch.int32)
    with on_device(a):
        _pairs[(max(-(-count // 128), 1),)](a.contiguous(), b.contiguous(), count, flag, out, over_union, 128)
        return out, stayed_clear(flag)
