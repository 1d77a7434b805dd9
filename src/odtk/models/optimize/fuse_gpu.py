"""Each folded convolution as one GPU kernel.

Only dense spatial convolutions go to cuDNN, which takes some 20 ms to plan each layer for each new image size.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from odtk._utils.internals import addmm_relu
from odtk.geometry._kernels.gpu_tiles import Value
from odtk.models.optimize.fold import FoldedConv

_PIXELS, _CHANNELS = 16, 32  # of one program


@triton.jit(do_not_specialize=["count", "height", "width", "rows", "columns", "stride", "padding", "relu"])
def _depthwise(
    x: Value, weight: Value, bias: Value, out: Value, count: Value, height: Value, width: Value,
    rows: Value, columns: Value, channels: Value, stride: Value, padding: Value, relu: Value,
    size: tl.constexpr, pixels: tl.constexpr, lanes: tl.constexpr,
) -> None:  # fmt: skip
    pixel = tl.program_id(0) * pixels + tl.arange(0, pixels)[:, None]
    channel = tl.program_id(1) * lanes + tl.arange(0, lanes)[None, :]
    real = (pixel < count) & (channel < channels)
    image = (pixel // (rows * columns)).to(tl.int64)
    top, left = pixel // columns % rows * stride - padding, pixel % columns * stride - padding
    total = tl.zeros((pixels, lanes), tl.float32) + tl.load(bias + channel, channel < channels, 0)
    for tap in tl.static_range(size * size):
        row, column = top + tap // size, left + tap % size
        inside = real & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        value = tl.load(x + ((image * height + row) * width + column) * channels + channel, inside, 0)
        total += value.to(tl.float32) * tl.load(weight + tap * channels + channel, channel < channels, 0)
    tl.store(out + pixel.to(tl.int64) * channels + channel, tl.where(relu != 0, tl.maximum(total, 0), total), real)


class _Depthwise(nn.Module):
    def __init__(self, conv: FoldedConv) -> None:
        super().__init__()
        self.step, self.bias, self.weight = conv.step, conv.bias, conv.weight[:, 0].permute(1, 2, 0).contiguous()

    def forward(self, x: Tensor) -> Tensor:
        step, size, x = self.step, len(self.weight), x.permute(0, 2, 3, 1).contiguous()
        batch, height, width, channels = x.shape
        rows, columns = ((side + 2 * step.padding - size) // step.stride + 1 for side in (height, width))
        out, count = x.new_empty(batch, rows, columns, channels), batch * rows * columns
        _depthwise[triton.cdiv(count, _PIXELS), triton.cdiv(channels, _CHANNELS)](
            x, self.weight, self.bias, out, count, height, width, rows, columns,
            channels, step.stride, step.padding, int(step.relu), size, _PIXELS, _CHANNELS, num_warps=2,
        )  # fmt: skip
        return out.permute(0, 3, 1, 2)


class _Pointwise(nn.Module):
    def __init__(self, conv: FoldedConv) -> None:
        super().__init__()
        self.relu, self.bias, self.weight = conv.step.relu, conv.bias, conv.weight.flatten(1).T

    def forward(self, x: Tensor, other: Tensor | None = None) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        multiply = addmm_relu if self.relu else torch.addmm
        out = multiply(self.bias, x.flatten(0, 2), self.weight).unflatten(0, x.shape[:3]).permute(0, 3, 1, 2)
        return out if other is None else out.add_(other)


class _Dense(nn.Module):
    def __init__(self, conv: FoldedConv) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        self.shape = [conv.step.stride] * 2, [conv.step.padding] * 2, [1, 1], 1

    def forward(self, x: Tensor, other: Tensor | None = None) -> Tensor:
        if other is None:
            return torch.cudnn_convolution_relu(x.to(self.weight.dtype), self.weight, self.bias, *self.shape)
        return torch.cudnn_convolution_add_relu(x, self.weight, other, 1, self.bias, *self.shape)


def gpu_conv(conv: FoldedConv) -> nn.Module:
    """The fastest form of a convolution that is on the GPU and in its final type."""
    step, (outputs, inputs, height, width) = conv.step, conv.weight.shape
    summed, first = len(step.inputs) > 1, step.inputs[0] == 0  # the image arrives in float32
    if not first and (height, width, step.stride, step.padding, step.groups) == (1, 1, 1, 0, 1):
        return _Dense(conv) if summed and step.relu else _Pointwise(conv)
    if not first and not summed and inputs == 1 and outputs == step.groups and height == width:
        return _Depthwise(conv)
    return _Dense(conv) if step.relu and step.groups == 1 else conv
