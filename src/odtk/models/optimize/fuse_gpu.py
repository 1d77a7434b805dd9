"""Each folded convolution as one GPU kernel.

Only dense spatial convolutions go to cuDNN, which takes some 20 ms to plan each layer for each new image size.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from odtk._utils.internals import addmm_relu
from odtk.geometry._kernels.gpu_tiles import Value
from odtk.models.optimize.fold import IMAGE, FoldedConv

_PIXELS_PER_PROGRAM, _CHANNELS_PER_PROGRAM = 16, 32


@triton.jit(do_not_specialize=["count", "height", "width", "rows", "columns", "stride", "padding", "relu"])
def _depthwise(
    x: Value, weight: Value, bias: Value, out: Value, count: Value, height: Value, width: Value,
    rows: Value, columns: Value, channels: Value, stride: Value, padding: Value, relu: Value,
    size: tl.constexpr, block_pixels: tl.constexpr, block_channels: tl.constexpr,
) -> None:  # fmt: skip
    """Convolve `x` (B, height, width, channels) with `weight` (size, size, channels).

    `out` is (B, rows, columns, channels), which makes `count` pixels.
    """
    pixel = tl.program_id(0) * block_pixels + tl.arange(0, block_pixels)[:, None]
    channel = tl.program_id(1) * block_channels + tl.arange(0, block_channels)[None, :]
    present = (pixel < count) & (channel < channels)
    image = (pixel // (rows * columns)).to(tl.int64)
    top, left = pixel // columns % rows * stride - padding, pixel % columns * stride - padding
    total = tl.zeros((block_pixels, block_channels), tl.float32) + tl.load(bias + channel, channel < channels, 0)
    for tap in tl.static_range(size * size):
        row, column = top + tap // size, left + tap % size
        inside = present & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        value = tl.load(x + ((image * height + row) * width + column) * channels + channel, inside, 0)
        total += value.to(tl.float32) * tl.load(weight + tap * channels + channel, channel < channels, 0)
    tl.store(out + pixel.to(tl.int64) * channels + channel, tl.where(relu != 0, tl.maximum(total, 0), total), present)


class _DepthwiseConv(nn.Module):
    def __init__(self, conv: FoldedConv) -> None:
        super().__init__()
        self.layer, self.bias, self.weight = conv.layer, conv.bias, conv.weight[:, 0].permute(1, 2, 0).contiguous()

    def forward(self, x: Tensor) -> Tensor:
        layer, size, x = self.layer, len(self.weight), x.permute(0, 2, 3, 1).contiguous()
        batch, height, width, channels = x.shape
        rows, columns = ((side + 2 * layer.padding - size) // layer.stride + 1 for side in (height, width))
        out, count = x.new_empty(batch, rows, columns, channels), batch * rows * columns
        _depthwise[triton.cdiv(count, _PIXELS_PER_PROGRAM), triton.cdiv(channels, _CHANNELS_PER_PROGRAM)](
            x, self.weight, self.bias, out, count, height, width, rows, columns,
            channels, layer.stride, layer.padding, int(layer.relu), size, _PIXELS_PER_PROGRAM, _CHANNELS_PER_PROGRAM,
            num_warps=2, enable_fp_fusion=True,  # its arithmetic is all multiply-adds
        )  # fmt: skip
        return out.permute(0, 3, 1, 2)


class _PointwiseConv(nn.Module):
    """A 1 x 1 convolution as a matrix product. It has a ReLU or a residual, never both."""

    def __init__(self, conv: FoldedConv) -> None:
        super().__init__()
        self.relu, self.bias, self.weight = conv.layer.relu, conv.bias, conv.weight.flatten(1).T

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        multiply = addmm_relu if self.relu else torch.addmm
        out = multiply(self.bias, x.flatten(0, 2), self.weight).unflatten(0, x.shape[:3]).permute(0, 3, 1, 2)
        return out if residual is None else out.add_(residual)


class _CudnnConvRelu(nn.Module):
    def __init__(self, conv: FoldedConv) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        self.layout = [conv.layer.stride] * 2, [conv.layer.padding] * 2, [1, 1], 1  # the last: dilation and groups

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None:
            return torch.cudnn_convolution_relu(x.to(self.weight.dtype), self.weight, self.bias, *self.layout)
        return torch.cudnn_convolution_add_relu(x, self.weight, residual, 1, self.bias, *self.layout)


def gpu_conv(conv: FoldedConv) -> nn.Module:
    """The fastest form of a convolution that is on the GPU and in its final type."""
    layer, (out_channels, group_channels, height, width) = conv.layer, conv.weight.shape
    has_residual = len(layer.inputs) > 1
    reads_image = layer.inputs[0] == IMAGE  # which arrives in float32, whatever the type of the weights
    is_pointwise = (height, width, layer.stride, layer.padding, layer.groups) == (1, 1, 1, 0, 1)
    is_depthwise = group_channels == 1 and out_channels == layer.groups and height == width
    has_cudnn = torch.version.hip is None
    if is_pointwise and not reads_image and not (has_residual and layer.relu):
        return _PointwiseConv(conv)
    if is_depthwise and not reads_image and not has_residual:
        return _DepthwiseConv(conv)
    return _CudnnConvRelu(conv) if has_cudnn and layer.relu and layer.groups == 1 else conv
