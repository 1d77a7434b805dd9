"""Swapping a folded body's convolutions for the fused kernels of the device that it runs on."""

import torch

from odtk._utils.device import triton_works
from odtk.models.optimize.fold import FoldedBody, FoldedConv
from odtk.models.optimize.fuse_cpu import cpu_conv


def fuse(body: FoldedBody, device: torch.device, dtype: torch.dtype) -> None:
    """Change `body`, which is on `device` already, to compute in `dtype` with that device's fused kernels."""
    output_layers = body.layers[-1].inputs
    for number, conv in list(body.convs.items()):
        assert isinstance(conv, FoldedConv)
        if device.type == "cpu":
            # The last projections stay in float32: bfloat16's eight bits would round a box's sides by up to 1%.
            is_last_projection = int(number) in output_layers and conv.weight.shape[2] == 1
            body.convs[number] = cpu_conv(conv, torch.float32 if is_last_projection else dtype)
            continue
        conv.to(dtype)
        if device.type == "cuda" and triton_works(device):
            from odtk.models.optimize.fuse_gpu import gpu_conv

            body.convs[number] = gpu_conv(conv)
