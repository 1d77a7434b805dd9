"""Gradients of depthwise convolutions on the CPU, where oneDNN falls back to code that is many times slower."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from odtk.geometry._kernels.jit import kernel
from odtk.models.optimize.fold import is_plain_convolution


@kernel
def _add_weight_gradient(x: np.ndarray, grad: np.ndarray, stride: int, padding: int, out: np.ndarray) -> None:
    """Add to `out` (size, size, C), from the input and the output's gradient, both (B, H, W, C)."""
    for image in range(len(x)):
        for row in range(grad.shape[1]):
            for i in range(len(out)):
                input_row = row * stride + i - padding
                if not 0 <= input_row < x.shape[1]:
                    continue
                for j in range(len(out)):
                    # The output columns for which this tap lies inside the input.
                    start = max(0, (padding - j + stride - 1) // stride)
                    stop = min(grad.shape[2], (x.shape[2] - 1 + padding - j) // stride + 1)
                    for column in range(start, stop):
                        input_column = np.uint64(column * stride + j - padding)  # unsigned, so the next loop vectorises
                        for c in range(np.uint64(x.shape[3])):
                            out[i, j, c] += x[image, input_row, input_column, c] * grad[image, row, column, c]


def _channels_last(maps: Tensor) -> np.ndarray:
    return maps.detach().permute(0, 2, 3, 1).float().contiguous().numpy()


class _DepthwiseFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
        weight = weight.to(x.dtype)
        context.save_for_backward(x, weight)
        context.stride, context.padding = stride, padding
        return F.conv2d(x, weight, stride=stride, padding=padding, groups=len(weight))

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (x, weight), stride, padding = context.saved_tensors, context.stride, context.padding
        channels, size, unstrided_grad = len(weight), weight.shape[2], grad
        if stride > 1:  # treat it as the same convolution at stride 1, most of whose outputs have no gradient
            shape = *x.shape[:2], *(side + 2 * padding - size + 1 for side in x.shape[2:])
            unstrided_grad = torch.empty(shape, dtype=grad.dtype, memory_format=torch.channels_last).zero_()
            unstrided_grad[:, :, ::stride, ::stride] = grad
        input_grad = F.conv2d(unstrided_grad, weight.flip(2, 3), padding=size - 1 - padding, groups=channels)
        weight_grad = torch.zeros(size, size, channels)
        _add_weight_gradient(_channels_last(x), _channels_last(grad), stride, padding, weight_grad.numpy())
        return input_grad, weight_grad.permute(2, 0, 1)[:, None], None, None


class _DepthwiseConv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return _DepthwiseFunction.apply(input, self.weight, self.stride[0], self.padding[0])


def _is_plain_depthwise(conv: nn.Conv2d) -> bool:
    is_depthwise = conv.in_channels == conv.out_channels == conv.groups > 1
    is_square = conv.kernel_size[0] == conv.kernel_size[1]
    return is_depthwise and is_square and conv.bias is None and is_plain_convolution(conv)


def speed_up_depthwise(body: nn.Module) -> None:
    """Change the body's depthwise convolutions in place. Its results and state dictionary stay the same."""
    for module in body.modules():
        if type(module) is nn.Conv2d and _is_plain_depthwise(module):
            module.__class__ = _DepthwiseConv
