"""Checkpoints as NVIDIA's ODTK saves them, built on torchvision's backbones as its own are."""

import math
from functools import cache

import torch
from torch import nn


def _pyramid(name):
    from torchvision import models

    fpn = nn.Module()
    fpn.features = models.get_model("mobilenet_v2" if name == "MobileNetV2FPN" else name.removesuffix("FPN").lower())
    depths = {"MobileNetV2FPN": (32, 96, 320), "ResNet18FPN": (128, 256, 512)}.get(name, (512, 1024, 2048))
    for level, depth in enumerate(depths, 3):
        fpn.add_module(f"lateral{level}", nn.Conv2d(depth, 256, 1))
        fpn.add_module(f"smooth{level}", nn.Conv2d(256, 256, 3, padding=1))
    fpn.pyramid6, fpn.pyramid7 = nn.Conv2d(depths[2], 256, 3, 2, 1), nn.Conv2d(256, 256, 3, 2, 1)
    return fpn


@cache
@torch.no_grad()
def _model(backbones, classes, rotated):
    torch.manual_seed(0)
    model = nn.Module()
    model.backbones = nn.ModuleDict({name: _pyramid(name) for name in backbones})
    for name, outputs in (("cls_head", classes * (27 if rotated else 9)), ("box_head", 162 if rotated else 36)):
        hidden = [layer for _ in range(4) for layer in (nn.Conv2d(256, 256, 3, padding=1), nn.ReLU())]
        model.add_module(name, nn.Sequential(*hidden, nn.Conv2d(256, outputs, 3, padding=1)))
    model.cls_head[8].bias -= 4.6
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):  # so that every layer still shows in the outputs
            nn.init.kaiming_uniform_(layer.weight, a=0.5)
        elif isinstance(layer, nn.BatchNorm2d):
            layer.weight.uniform_(0.5, 1), layer.running_var.uniform_(0.8, 1.2)
            layer.bias.normal_(std=0.1), layer.running_mean.normal_(std=0.1)
    return model.eval()


def nvidia_model(backbones, classes, rotated):
    return _model(tuple(backbones), classes, rotated)


def nvidia_fields(backbones, classes, rotated):
    """What its `train` passes to `torch.save`, after 40 steps."""
    weight = nn.Parameter(torch.ones(1))
    weight.grad = torch.ones(1)
    optimizer = torch.optim.SGD([weight], 0.01, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.1)
    optimizer.step(), scheduler.step()
    state = nvidia_model(backbones, classes, rotated).state_dict()
    return {
        "backbone": backbones,
        "classes": classes,
        "state_dict": {name: each for name, each in state.items() if not name.endswith("num_batches_tracked")},
        "ratios": [1.0, 2.0, 0.5],
        "scales": [4 * 2 ** (i / 3) for i in range(3)],
        **({"angles": [-math.pi / 6, 0, math.pi / 6]} if rotated else {}),
        "iteration": 40,
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
    }
