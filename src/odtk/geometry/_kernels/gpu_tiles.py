"""What the Triton kernels share. In a kernel, a box is a tuple that the constants below index."""

from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl

from odtk.geometry import overlap as formula

# Anything in a kernel. Triton evaluates annotations, and refuses both `Any` and what a `type` statement makes.
Value: TypeAlias = tl.tensor  # noqa: UP040

# EXTENT_X and EXTENT_Y are half the sides of a box's axis-aligned bounds.
X, Y, W, H, COS, SIN, EXTENT_X, EXTENT_Y = map(tl.constexpr, range(8))
HALF_WITH_MARGIN = tl.constexpr(formula.HALF_WITH_MARGIN)

# Launch options. From Triton 3.10, a multiply and an add are fused into one instruction only on request. The kernels
# that work on boxes ask for it, as the CPU's do: it is faster, and rounds once instead of twice.
FUSED_ARITHMETIC = {"enable_fp_fusion": True}
INTEGER_ARITHMETIC = {"enable_fp_fusion": False}


@triton.jit
def _absolute(x: Value) -> Value:
    return tl.abs(x)


@triton.jit
def _minimum(x: Value, y: Value) -> Value:
    return tl.minimum(x, y)


@triton.jit
def _clamp(x: Value, low: Value, high: Value) -> Value:
    return tl.minimum(tl.maximum(x, low), high)


@triton.jit
def _like(value: tl.constexpr, model: Value) -> Value:
    return tl.full((), value, model.dtype)


@triton.jit
def _where(condition: Value, yes: Value, no: Value) -> Value:
    return tl.where(condition, yes, no)


_formula = formula.bind(
    triton.jit,
    {
        "tl": tl,
        "Any": Value,
        "absolute": _absolute,
        "clamp": _clamp,
        "like": _like,
        "minimum": _minimum,
        "where": _where,
    },
)


@triton.jit
def overlap(a: Value, b: Value, over_union: tl.constexpr) -> Value:
    iou = _formula(a[X], a[Y], a[W], a[H], a[COS], a[SIN], b[X], b[Y], b[W], b[H], b[COS], b[SIN], over_union)
    return tl.minimum(iou, 1.0)  # a GPU's division may round up


@triton.jit
def read_boxes(boxes: Value, index: Value, present: Value) -> Value:
    """Rows of five numbers as boxes, and whether each is valid. One that is not present meets nothing."""
    row = boxes + index.to(tl.int64) * 5
    x, y = tl.load(row, present, 0.0), tl.load(row + 1, present, 0.0)
    w, h, theta = tl.load(row + 2, present, 0.0), tl.load(row + 3, present, 0.0), tl.load(row + 4, present, 0.0)
    cos, sin = tl.cos(theta), tl.sin(theta)
    extent_x = tl.where(present, HALF_WITH_MARGIN * (w * tl.abs(cos) + h * tl.abs(sin)), -float("inf"))
    extent_y = HALF_WITH_MARGIN * (w * tl.abs(sin) + h * tl.abs(cos))
    is_finite = x * 0 + y * 0 + w * 0 + h * 0 + theta * 0 == 0  # infinity times 0 is NaN
    return (x, y, w, h, cos, sin, extent_x, extent_y), is_finite & (w >= 0) & (h >= 0)


@triton.jit
def any_of(condition: Value) -> Value:
    return tl.max(condition.to(tl.int32)) != 0


@triton.jit
def flag_invalid(error_flag: Value, valid: Value) -> None:
    if any_of(~valid):
        tl.store(error_flag, 1)


def on_device(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device's current stream, so make that the tensor's."""
    return torch.cuda.device(tensor.get_device())


def all_valid(error_flag: torch.Tensor) -> bool:
    """Wait for the kernels and read their flag. While a CUDA graph is captured nothing can wait, and this is true."""
    return (error_flag.is_cuda and torch.cuda.is_current_stream_capturing()) or not error_flag.item()
