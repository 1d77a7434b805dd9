"""Each folded convolution as one call of oneDNN, residual sum and ReLU included."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from odtk._utils.internals import onednn_convolution
from odtk.models.optimize.fold import FoldedConv


class _OneDnnConv(nn.Module):
    def __init__(self, convolve: Callable[..., Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self.convolve, self.dtype = convolve, dtype

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return self.convolve(x.to(self.dtype), residual)


def cpu_conv(conv: FoldedConv, dtype: torch.dtype) -> nn.Module:
    """The fastest form of a convolution on the CPU. Without oneDNN it stays as it is, in float32."""
    layer, weight, bias = conv.layer, conv.weight.to(dtype), conv.bias.to(dtype)
    convolve = onednn_convolution(weight, bias, layer.stride, layer.padding, layer.groups, layer.relu)
    return conv if convolve is None else _OneDnnConv(convolve, dtype)
