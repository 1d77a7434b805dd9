import pytest
import torch
from torch import nn

from odtk.models.optimize.fold import FoldedBody, fold_layers
from odtk.models.optimize.fuse import fuse


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4, eps=0.1), nn.ReLU6(), nn.MaxPool2d(2))
        self.branch, self.relu = nn.Sequential(nn.Conv2d(4, 4, 1, bias=False), nn.BatchNorm2d(4)), nn.ReLU()
        self.up = nn.Upsample(scale_factor=2)

    def forward(self, images):
        x = self.stem(images)
        y = self.relu(self.branch(x) + x)
        return [y, self.relu(self.up(x + y))]


@pytest.mark.parametrize("kernels", ["plain", "fused", "fused, without oneDNN"])
@torch.no_grad()
def test_the_folded_body_gives_the_same_maps(kernels, monkeypatch):
    torch.manual_seed(0)
    body, images = Residual().eval(), 8 * torch.randn(2, 3, 12, 16)
    for name, tensor in body.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5 if name.endswith("running_var") else -1, 2)
    layers = fold_layers(body)
    assert [each.op for each in layers] == ["conv", "relu6", "pool", "conv", "add", "upsample", "relu", "output"]
    assert (layers[3].inputs, layers[3].norm, layers[3].relu) == ([3, 3], "branch.1", True)

    folded = FoldedBody(layers, body.state_dict())
    if kernels == "fused, without oneDNN":
        monkeypatch.setattr("odtk._utils.internals._onednn_works", lambda: False)
        fuse(folded, torch.device("cpu"), torch.bfloat16)
    elif kernels == "fused":
        fuse(folded, torch.device("cpu"), torch.float32)
    torch.testing.assert_close(folded(images), body(images), atol=1e-4, rtol=1e-4)


class OneLayer(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, images):
        return [self.layer(images)]


@pytest.mark.parametrize(
    "layer",
    [
        nn.GELU(),
        nn.BatchNorm2d(3),
        nn.Conv2d(3, 3, 3, dilation=2),
        nn.Conv2d(3, 3, 3, stride=(1, 2)),
        nn.Conv2d(3, 3, 3, padding=1, padding_mode="reflect"),
        nn.MaxPool2d(3, dilation=2),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        lambda x: x + 1,
        lambda x: x if x.sum() else -x,
    ],
)
def test_a_body_with_any_other_layer_is_not_folded(layer):
    assert fold_layers(OneLayer(layer)) is None
