"""Each folded convolution as one call of the device's own library, sum and ReLU included."""

import torch
from torch import Tensor, nn

from odtk.geometry.ops import has_triton
from odtk.models.optimize.fold import FoldedBody, FoldedConv


class _OneDnnConv(nn.Module):
    def __init__(self, conv: FoldedConv, dtype: torch.dtype) -> None:
        super().__init__()
        step = conv.step
        self.dtype, self.relu, self.bias = dtype, step.relu, conv.bias.to(dtype)
        self.shape = [step.padding] * 2, [step.stride] * 2, [1, 1], step.groups
        typical = [1, conv.weight.shape[1] * step.groups, 64, 64]  # so that the weights are packed for channels-last
        self.weight = torch.ops.mkldnn._reorder_convolution_weight(conv.weight.to(dtype), *self.shape, typical)

    def forward(self, x: Tensor, other: Tensor | None = None) -> Tensor:
        x, convolve = x.to(self.dtype), torch.ops.mkldnn._convolution_pointwise
        if other is None:
            return convolve.default(x, self.weight, self.bias, *self.shape, "relu" if self.relu else "none", [], "")
        relu = "relu" if self.relu else None
        return convolve.binary(x, other, self.weight, self.bias, *self.shape, "add", None, relu, [], None)


def fuse(body: FoldedBody, device: torch.device, dtype: torch.dtype) -> None:
    """Change `body`, which is on `device` already, to compute in `dtype` with that device's fused kernels."""
    for name, conv in list(body.convs.items()):
        assert isinstance(conv, FoldedConv)
        if device.type == "cuda":
            conv.to(dtype)
            if has_triton():
                from odtk.models.optimize.fuse_gpu import gpu_conv

                body.convs[name] = gpu_conv(conv)
        elif device.type == "cpu" and torch.backends.mkldnn.is_available():
            # bfloat16's eight bits would round a box's sides by up to 1%.
            is_output = int(name) in body.steps[-1].inputs and conv.weight.shape[2] == 1
            body.convs[name] = _OneDnnConv(conv, torch.float32 if is_output else dtype)
