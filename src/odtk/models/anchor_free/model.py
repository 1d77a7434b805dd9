"""The layers of the default, anchor-free model: a backbone, a top-down neck and a small head for each level."""

import math

import torch
from torch import Tensor, nn

from odtk.models.anchor_free.coder import STRIDES
from odtk.models.backbones import Backbone

OBJECT_PRIOR = 0.005  # the sum of a location's class scores before training


def _conv_norm(inputs: int, outputs: int, kernel_size: int, relu: bool = True) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel_size, padding=kernel_size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([nn.ReLU(inplace=True)] if relu else []))


class AnchorFreeBody(nn.Module):
    """Normalised images to one map for each of `STRIDES`, of class logits followed by regression outputs.

    Checkpoints store the weights under the names of these attributes.
    """

    def __init__(self, backbone: Backbone, channels: int, head_depth: int, classes: int, regression_size: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.laterals = nn.ModuleList(_conv_norm(inputs, channels, 1, relu=False) for inputs in backbone.channels)
        self.mixers = nn.ModuleList(_conv_norm(channels, channels, 3) for _ in STRIDES)
        self.heads = nn.ModuleList(
            nn.Sequential(*(_conv_norm(channels, channels, 3) for _ in range(head_depth))) for _ in STRIDES
        )
        self.outputs = nn.ModuleList()
        for _ in STRIDES:
            output = nn.Conv2d(channels, classes + regression_size, 1)
            nn.init.normal_(output.weight, std=0.01)
            class_biases = [math.log(OBJECT_PRIOR / classes)] * classes
            output.bias = nn.Parameter(torch.tensor(class_biases + [0.0] * regression_size))
            self.outputs.append(output)
        self.upsample = nn.Upsample(scale_factor=2)
        # Labels often sit a pixel off their objects, all in one direction. Rotated with each sample, that would be
        # noise, so training learns the offset, in network pixels, and takes it off the targets. `forward` ignores it.
        self.label_offset = nn.Parameter(torch.zeros(2))

    def forward(self, images: Tensor) -> list[Tensor]:
        maps: list[Tensor] = []
        coarser = None
        for level, features in reversed(list(enumerate(self.backbone(images)))):
            features = self.laterals[level](features)
            coarser = self.mixers[level](features if coarser is None else features + self.upsample(coarser))
            maps.insert(0, self.outputs[level](self.heads[level](coarser)))
        return maps
