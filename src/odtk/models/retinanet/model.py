"""The layers of NVIDIA's RetinaNet: a feature pyramid for each backbone, and two heads that all levels share."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from odtk.models.backbones import Backbone
from odtk.models.retinanet.anchors import AnchorCoder
from odtk.spec import ModelSpec

CHANNELS = 256
HEAD_DEPTH = 4  # convolutions before the last
CLASS_PRIOR = 0.01  # every class's score before training
RESIDUAL_GAIN = 0.2


class FeaturePyramid(nn.Module):
    """Normalised images to P3 to P7. The backbone's batch norm is frozen."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        c3, c4, c5 = backbone.channels
        self.lateral3, self.lateral4, self.lateral5 = (nn.Conv2d(depth, CHANNELS, 1) for depth in (c3, c4, c5))
        self.smooth3, self.smooth4, self.smooth5 = (nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1) for _ in range(3))
        self.pyramid6, self.pyramid7 = (nn.Conv2d(depth, CHANNELS, 3, stride=2, padding=1) for depth in (c5, CHANNELS))
        for conv in self.modules():
            if isinstance(conv, nn.Conv2d) and conv.bias is not None:
                nn.init.xavier_uniform_(conv.weight)
                nn.init.zeros_(conv.bias)
        self.upsample, self.relu = nn.Upsample(scale_factor=2), nn.ReLU()
        self.backbone = backbone.eval()
        for norm in backbone.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.requires_grad_(False)
                if not norm.weight.any():  # a new residual branch has a gain of 0, which freezing would keep
                    norm.weight.fill_(RESIDUAL_GAIN)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, images: Tensor) -> list[Tensor]:
        c3, c4, c5 = self.backbone(images)
        p5 = self.lateral5(c5)
        p4 = self.lateral4(c4) + self.upsample(p5)
        p3 = self.lateral3(c3) + self.upsample(p4)
        p6 = self.pyramid6(c5)
        return [self.smooth3(p3), self.smooth4(p4), self.smooth5(p5), p6, self.pyramid7(self.relu(p6))]


def _head(output_biases: Tensor) -> nn.Sequential:
    head = nn.Sequential()
    for bias in [torch.zeros(CHANNELS) for _ in range(HEAD_DEPTH)] + [output_biases]:
        conv = nn.Conv2d(CHANNELS, len(bias), 3, padding=1)
        nn.init.normal_(conv.weight, std=0.01)
        conv.bias = nn.Parameter(bias)
        head.extend([conv, nn.ReLU(inplace=True)])
    del head[-1]  # no ReLU after the last layer
    return head


class RetinaNet(nn.Module):
    """Normalised images to a map of class logits for each level, followed by a regression map for each."""

    def __init__(self, spec: ModelSpec, backbone_weights: str) -> None:
        super().__init__()
        self.pyramids = nn.ModuleList(
            FeaturePyramid(Backbone(name, spec.input.bands, backbone_weights)) for name in spec.backbones
        )
        identity = AnchorCoder(spec).identity_regression()
        prior = math.log(CLASS_PRIOR / (1 - CLASS_PRIOR))
        self.cls_head = _head(torch.full([len(identity) * len(spec.categories)], prior))
        self.box_head = _head(identity.flatten())

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = [level for pyramid in self.pyramids for level in pyramid(images)]
        return [head(level) for head in (self.cls_head, self.box_head) for level in levels]
