"""What the Triton kernels share. In a kernel, a box is the tuple (x, y, w, h, cos, sin, reach_x, reach_y)."""

from contextlib import AbstractContextManager
from typing import Any

import torch
import triton
import triton.language as tl

from odtk.geometry.overlap import bind

# Anything in a kernel. Triton evaluates annotations, and refuses `Any`.
type Value = tl.tensor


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


_overlap = bind(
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
def measure(a: Value, b: Value, over_union: tl.constexpr) -> Value:
    iou = _overlap(a[0], a[1], a[2], a[3], a[4], a[5], b[0], b[1], b[2], b[3], b[4], b[5], over_union)
    return tl.minimum(iou, 1.0)  # a GPU's division may round up


@triton.jit
def read_boxes(boxes: Value, index: Value, present: Value) -> Value:
    """Rows of five as boxes, and whether each is valid. One that is not present reaches nothing."""
    row = boxes + index.to(tl.int64) * 5
    x, y = tl.load(row, present, 0.0), tl.load(row + 1, present, 0.0)
    w, h, theta = tl.load(row + 2, present, 0.0), tl.load(row + 3, present, 0.0), tl.load(row + 4, present, 0.0)
    cos, sin = tl.cos(theta), tl.sin(theta)
    # A little over half, because rounding must not cull a real overlap.
    reach_x = tl.where(present, 0.50001 * (w * tl.abs(cos) + h * tl.abs(sin)), -float("inf"))
    reach_y = 0.50001 * (w * tl.abs(sin) + h * tl.abs(cos))
    valid = (x * 0 + y * 0 + w * 0 + h * 0 + theta * 0 == 0) & (w >= 0) & (h >= 0)
    return (x, y, w, h, cos, sin, reach_x, reach_y), valid


@triton.jit
def any_of(condition: Value) -> Value:
    return tl.max(condition.to(tl.int32)) != 0


@triton.jit
def report(flag: Value, valid: Value) -> None:
    if any_of(~valid):
        tl.store(flag, 1)


def on_device(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    """Triton launches on the current device's current stream, so make that the tensor's."""
    return torch.cuda.device(tensor.get_device())


def stayed_clear(flag: torch.Tensor) -> bool:
    """Wait for the kernels and read their one word of verdict. A CUDA graph being captured cannot wait, and trusts."""
    return (flag.is_cuda and torch.cuda.is_current_stream_capturing()) or not flag.item()
