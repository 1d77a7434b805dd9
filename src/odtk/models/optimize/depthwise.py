"""Gradients of depthwise convolutions on the CPU, where oneDNN falls back to code that is many times slower."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from odtk.geometry._kernels.jit import kernel


@kernel
def _weight_gradient(x: np.ndarray, grad: np.ndarray, stride: int, padding: int, out: np.ndarray) -> None:
    """Add to `out` (k, k, C), from the input and the output's gradient, both (B, H, W, C)."""
    for image in range(len(x)):
        for row in range(grad.shape[1]):
            for i in range(len(out)):
                y = row * stride + i - padding
                if not 0 <= y < x.shape[1]:
                    continue
                for j in range(len(out)):
                    first = max(0, (padding - j + stride - 1) // stride)
                    last = min(grad.shape[2], (x.shape[2] - 1 + padding - j) // stride + 1)
                    for column in range(first, last):
                        at = np.uint64(column * stride + j - padding)
                        for channel in range(np.uint64(x.shape[3])):
                            out[i, j, channel] += x[image, y, at, channel] * grad[image, row, column, channel]


def _channels_last(maps: Tensor) -> np.ndarray:
    return maps.detach().permute(0, 2, 3, 1).float().contiguous().numpy()


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
        weight = weight.to(x.dtype)
        context.save_for_backward(x, weight)
        context.shape = stride, padding
        return F.conv2d(x, weight, None, stride, padding, 1, len(weight))

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (x, weight), (stride, padding) = context.saved_tensors, context.shape
        size, spread = weight.shape[2], grad
        if stride > 1:  # the same convolution at stride 1, of whose outputs most had no gradient
            shape = *x.shape[:2], *(side + 2 * padding - size + 1 for side in x.shape[2:])
            spread = torch.empty(shape, dtype=grad.dtype, memory_format=torch.channels_last).zero_()
            spread[:, :, ::stride, ::stride] = grad
        to_input = F.conv2d(spread, weight.flip(2, 3), None, 1, size - 1 - padding, 1, len(weight))
        to_weight = torch.zeros(*weight.shape[2:], len(weight))
        _weight_gradient(_channels_last(x), _channels_last(grad), stride, padding, to_weight.numpy())
        return to_input, to_weight.permute(2, 0, 1)[:, None], None, None


class _Depthwise(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return _Convolve.apply(input, self.weight, self.stride[0], self.padding[0])


def speed_up_depthwise(body: nn.Module) -> None:
    """Change the body's depthwise convolutions in place. Its results and state dictionary stay the same."""
    for layer in body.modules():
        if type(layer) is not nn.Conv2d or not layer.in_channels == layer.out_channels == layer.groups > 1:
            continue
        square = all(pair[0] == pair[1] for pair in (layer.kernel_size, layer.stride, layer.padding))
        if square and layer.bias is None and layer.dilation == (1, 1):
            layer.__class__ = _Depthwise
