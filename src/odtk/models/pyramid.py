"""The layers of the default, anchor-free model: a backbone, a top-down neck and a small head for each level."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from odtk._lab import X
from odtk.models.backbones import Backbone


class Preset(NamedTuple):
    backbone: str
    width: int  # channels in the neck and heads
    depth: int  # convolutions in each head


PRESETS = {
    "small": Preset("mobilenetv4_conv_small.e2400_r224_in1k", X.get("width", 64), X.get("depth", 1)),
    "large": Preset("resnet34.a1_in1k", 128, 2),
}


def _conv(inputs: int, outputs: int, size: int, groups: int = 1, relu: bool = True, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([nn.ReLU(inplace=True)] if relu else []))


def _block(kind: str, width: int) -> nn.Module:
    if kind == "c":
        return _conv(width, width, 3)
    if kind == "p":
        return _conv(width, width, 1)
    return nn.Sequential(_conv(width, width, int(kind), width, relu=False), _conv(width, width, 1))


class Pyramid(nn.Module):
    """Normalised images to one map a level (strides 8, 16, 32), of class logits followed by box values."""

    def __init__(self, backbone: Backbone, preset: Preset, classes: int, values: int) -> None:
        super().__init__()
        width = preset.width
        self.backbone = backbone
        self.laterals = nn.ModuleList(_conv(depth, width, 1, relu=False) for depth in backbone.channels)
        neck, head = X.get("neck", "ccc"), X.get("head", "ccc")
        self.mixers = nn.ModuleList(_block(kind, width) for kind in neck)
        self.heads = nn.ModuleList(nn.Sequential(*(_block(k, width) for _ in range(preset.depth))) for k in head)
        self.outputs = nn.ModuleList()
        for _ in backbone.channels:
            output = nn.Conv2d(width, classes + values, 1)
            nn.init.normal_(output.weight, std=0.01)
            output.bias = nn.Parameter(torch.tensor([math.log(0.005 / classes)] * classes + [0.0] * values))
            self.outputs.append(output)
        self.upsample = nn.Upsample(scale_factor=2)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps: list[Tensor] = []
        above = None
        for level, features in reversed(list(enumerate(self.backbone(images)))):
            features = self.laterals[level](features)
            above = self.mixers[level](features if above is None else features + self.upsample(above))
            maps.insert(0, self.outputs[level](self.heads[level](above)))
        return maps
