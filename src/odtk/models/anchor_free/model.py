"""The layers of the default, anchor-free model: a backbone, a top-down neck and a small head for each level."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from odtk.models.anchor_free.assigner import STRIDES
from odtk.models.backbones import Backbone

# A focal loss leaves background at up to 0.14 and sure objects at 0.7. This moves them to 0.05 and 0.8, in order.
LOGIT_GAIN = 1.6


class Preset(NamedTuple):
    backbone: str
    width: int  # channels in the neck and heads
    depth: int  # convolutions in each head


PRESETS = {
    "small": Preset("mobilenetv4_conv_small.e2400_r224_in1k", 48, 1),
    "large": Preset("resnet34.a1_in1k", 128, 2),
}


def _conv(inputs: int, outputs: int, size: int, relu: bool = True) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([nn.ReLU(inplace=True)] if relu else []))


class Pyramid(nn.Module):
    """Normalised images to one map a level (strides 8, 16, 32), of class logits followed by box values."""

    def __init__(self, backbone: Backbone, preset: Preset, classes: int, values: int) -> None:
        super().__init__()
        width = preset.width
        self.backbone, self.classes = backbone, classes
        self.laterals = nn.ModuleList(_conv(depth, width, 1, relu=False) for depth in backbone.channels)
        self.mixers = nn.ModuleList(_conv(width, width, 3) for _ in STRIDES)
        self.heads = nn.ModuleList(
            nn.Sequential(*(_conv(width, width, 3) for _ in range(preset.depth))) for _ in STRIDES
        )
        self.outputs = nn.ModuleList()
        for _ in STRIDES:
            output = nn.Conv2d(width, classes + values, 1)
            nn.init.normal_(output.weight, std=0.01)
            output.bias = nn.Parameter(torch.tensor([math.log(0.005 / classes)] * classes + [0.0] * values))
            self.outputs.append(output)
        self.upsample = nn.Upsample(scale_factor=2)
        # Labels often sit a pixel off their objects, all in one direction. Turned with each sample, that would be
        # noise, so training learns it apart, in network pixels, and takes it off the targets.
        self.label_offset = nn.Parameter(torch.zeros(2))

    def finish(self, state: dict[str, Tensor]) -> None:
        """Ready a copy of the state dictionary for inference: add the label offset back, and spread the scores."""
        for level, stride in enumerate(STRIDES):
            weight, bias = state[f"outputs.{level}.weight"], state[f"outputs.{level}.bias"]
            bias[self.classes : self.classes + 2] += state["label_offset"] / stride
            weight[: self.classes] *= LOGIT_GAIN
            bias[: self.classes] *= LOGIT_GAIN
        state["label_offset"].zero_()

    def forward(self, images: Tensor) -> list[Tensor]:
        maps: list[Tensor] = []
        above = None
        for level, features in reversed(list(enumerate(self.backbone(images)))):
            features = self.laterals[level](features)
            above = self.mixers[level](features if above is None else features + self.upsample(above))
            maps.insert(0, self.outputs[level](self.heads[level](above)))
        return maps
