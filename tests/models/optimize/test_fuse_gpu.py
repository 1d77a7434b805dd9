"""Fused convolutions against torch's plain ones. Without a GPU, Triton's interpreter runs the GPU's kernel."""

import pytest
import torch
import torch.nn.functional as F

from odtk.models.optimize.fold import FoldedConv, FoldedLayer
from tests.triton_checks import compiles, require_explicit_fp_fusion, run_interpreted

# channels in, channels out, size, stride, groups, ReLU, with a residual
SHAPES = [
    (40, 40, 5, 2, 40, True, False),
    (8, 8, 3, 1, 8, False, False),
    (16, 24, 1, 1, 1, True, False),
    (16, 9, 1, 1, 1, False, True),
]
CUDNN_SHAPES = [(16, 24, 3, 2, 1, True, False), (16, 24, 1, 1, 1, True, True), (16, 16, 3, 1, 4, True, False)]


def check_gpu_forms(shapes, device):
    from odtk.models.optimize.fuse_gpu import gpu_conv

    torch.manual_seed(0)
    for inputs, outputs, size, stride, groups, relu, has_residual in shapes:
        weight, bias = torch.randn(outputs, inputs // groups, size, size), torch.randn(outputs)
        x = torch.randn(2, inputs, 7, 9).contiguous(memory_format=torch.channels_last)
        wanted = F.conv2d(x, weight, bias, stride, size // 2, 1, groups)
        residual = [torch.randn_like(wanted)] if has_residual else []
        wanted = (wanted + sum(residual)).clamp(min=0 if relu else -1e9)
        sources = [1, 2] if has_residual else [1]
        layer = FoldedLayer("conv", sources, "c", stride=stride, padding=size // 2, groups=groups, relu=relu)
        conv = gpu_conv(FoldedConv(layer, {"c.weight": weight, "c.bias": bias}).to(device))
        torch.testing.assert_close(
            conv(*(each.to(device) for each in (x, *residual))).cpu(), wanted, atol=0.05, rtol=1e-3
        )


def test_gpu_forms_in_the_interpreter():
    run_interpreted("tests.models.optimize.test_fuse_gpu")


def test_the_depthwise_kernel_compiles_for_a_gpu():
    pytest.importorskip("triton")
    from odtk.models.optimize.fuse_gpu import _depthwise

    types = dict.fromkeys(("x", "weight", "bias", "out"), "*fp16")
    assert compiles(_depthwise, types, {"size": 5, "block_pixels": 16, "block_channels": 32})


@pytest.mark.gpu
def test_gpu_forms():
    check_gpu_forms(SHAPES + CUDNN_SHAPES, "cuda")


if __name__ == "__main__":
    require_explicit_fp_fusion(pytest.MonkeyPatch())
    check_gpu_forms(SHAPES, "cpu")
