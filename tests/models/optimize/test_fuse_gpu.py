"""Fused convolutions against torch's plain ones: on a GPU where there is one, and always in Triton's interpreter."""

import pytest
import torch
import torch.nn.functional as F

from odtk.models.optimize.fold import FoldedConv, FoldedLayer
from tests.triton_checks import INTERPRETED, compile_instead_of_launching

fuse_gpu = pytest.importorskip("odtk.models.optimize.fuse_gpu", reason="needs Triton")

# channels in, channels out, size, stride, groups, ReLU, with a residual
SHAPES = [
    (40, 40, 5, 2, 40, True, False),
    (8, 8, 3, 1, 8, False, False),
    (16, 24, 1, 1, 1, True, False),
    (16, 9, 1, 1, 1, False, True),
    (16, 16, 3, 1, 4, True, False),
]
CUDNN_SHAPES = [(16, 24, 3, 2, 1, True, False), (16, 24, 1, 1, 1, True, True)]
DEVICE = pytest.param("cpu", id="interpreted") if INTERPRETED else pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.mark.parametrize("device", [DEVICE])
@pytest.mark.parametrize("shape", SHAPES if INTERPRETED else SHAPES + CUDNN_SHAPES, ids=str)
def test_a_fused_convolution_equals_the_plain_operators(shape, device):
    in_channels, out_channels, size, stride, groups, relu, has_residual = shape
    torch.manual_seed(0)
    weight, bias = torch.randn(out_channels, in_channels // groups, size, size), torch.randn(out_channels)
    x = torch.randn(2, in_channels, 7, 9).contiguous(memory_format=torch.channels_last)
    wanted = F.conv2d(x, weight, bias, stride, size // 2, 1, groups)
    residual = [torch.randn_like(wanted)] if has_residual else []
    wanted = (wanted + sum(residual)).clamp(min=0 if relu else -1e9)
    sources = [1, 2] if has_residual else [1]
    layer = FoldedLayer("conv", sources, "c", stride=stride, padding=size // 2, groups=groups, relu=relu)
    conv = fuse_gpu.gpu_conv(FoldedConv(layer, {"c.weight": weight, "c.bias": bias}).to(device))
    torch.testing.assert_close(conv(*(each.to(device) for each in (x, *residual))).cpu(), wanted, atol=0.05, rtol=1e-3)


def test_the_depthwise_kernel_compiles_for_a_gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))  # the cache does not notice a change in an annotation's value
    built, layer = compile_instead_of_launching(monkeypatch), FoldedLayer("conv", [1], "c", padding=1, groups=8)
    fuse_gpu.gpu_conv(FoldedConv(layer, {"c.weight": torch.ones(8, 1, 3, 3)}).half())(torch.ones(1, 8, 4, 4).half())
    assert built == ["_depthwise"]
