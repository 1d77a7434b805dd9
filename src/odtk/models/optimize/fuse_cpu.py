"""Each folded convolution as one call of the device's own library, sum and ReLU included."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from odtk._utils.internals import onednn_convolution
from odtk.geometry.ops import has_triton
from odtk.models.optimize.fold import FoldedBody, FoldedConv


class _OneDnnConv(nn.Module):
    def __init__(self, convolve: Callable[..., Tensor], dtype: torch.dtype) -> None:
        super().__init__()
        self.convolve, self.dtype = convolve, dtype

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        return self.convolve(x.to(self.dtype), residual)


def cpu_conv(conv: FoldedConv, dtype: torch.dtype) -> nn.Module:
    """The fastest form of a convolution on the CPU. Without oneDNN it stays as it is, in float32."""
    step = conv.step
    weight, bias = conv.weight.to(dtype), conv.bias.to(dtype)
    convolve = onednn_convolution(weight, bias, step.stride, step.padding, step.groups, step.relu)
    return conv if convolve is None else _OneDnnConv(convolve, dtype)


def fuse(body: FoldedBody, device: torch.device, dtype: torch.dtype) -> None:
    """Change `body`, which is on `device` already, to compute in `dtype` with that device's fused kernels."""
    for name, conv in list(body.convs.items()):
        assert isinstance(conv, FoldedConv)
        if device.type == "cuda":
            conv.to(dtype)
            if has_triton():
                from odtk.models.optimize.fuse_gpu import gpu_conv

                body.convs[name] = gpu_conv(conv)
        elif device.type == "cpu":
            # bfloat16's eight bits would round a box's sides by up to 1%.
            is_output = int(name) in body.steps[-1].inputs and conv.weight.shape[2] == 1
            body.convs[name] = cpu_conv(conv, torch.float32 if is_output else dtype)
