"""What RetinaNet's outputs mean: each anchor proposes one box.

An anchor's regression outputs are the centre's shift over the anchor's sides, and the log of the box's sides over the
anchor's. A rotated model adds either sin θ and cos θ of the box, or θ less the anchor's angle.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from odtk.geometry import wrap_angle
from odtk.models.coder import HeadOutputs, atan2
from odtk.spec import AnchorSpec, ModelSpec

STRIDES = (8, 16, 32, 64, 128)
MAX_LOG_SIDE = 8


def cell_anchors(spec: AnchorSpec, rotated: bool, stride: int) -> Tensor:
    """(A, 5): the anchors of a level's first cell, with NVIDIA's rounding and, if axis-aligned, its extra pixel."""
    sides = [(stride / math.sqrt(ratio), ratio) for ratio in spec.ratios]
    if rotated:
        sides = [(max(round(w), 1), max(round(round(w) * ratio), 1)) for w, ratio in sides]
    else:
        sides = [(w, w * ratio) for w, ratio in sides]
    extra, angles = (0, spec.angles) if rotated else (1, (0.0,))
    centre = (stride + extra) / 2
    return torch.tensor(
        [
            (centre, centre, w * s + extra, h * s + extra, angle)
            for angle in angles
            for s in spec.scales
            for w, h in sides
        ]
    )


@lru_cache(16)
def _priors(spec: AnchorSpec, rotated: bool, shapes: tuple[tuple[int, int], ...], device: torch.device) -> Tensor:
    """(K, 5): every anchor, cell by cell. Axis-aligned ones have two more columns: the input's width and height."""
    with torch.inference_mode(False):  # training may use what validation has cached
        levels = []
        for level, (rows, columns) in enumerate(shapes):
            stride = STRIDES[level % len(STRIDES)]  # each backbone has its own five levels
            first = cell_anchors(spec, rotated, stride)
            if not rotated:
                first = torch.cat([first, torch.tensor([columns * stride, rows * stride]).expand(len(first), 2)], 1)
            y, x = torch.meshgrid(
                torch.arange(rows, device=device), torch.arange(columns, device=device), indexing="ij"
            )
            shifts = F.pad(torch.stack([x, y], -1).view(-1, 1, 2) * stride, (0, first.shape[1] - 2))
            levels.append((first.to(device) + shifts).flatten(0, 1))
        return torch.cat(levels)


def _join(maps: Sequence[Tensor], depth: int) -> Tensor:
    """Maps (B, A * depth, H, W) to one row for each anchor, (B, K, depth)."""
    return torch.cat([each.permute(0, 2, 3, 1).flatten(1).unflatten(1, (-1, depth)) for each in maps], 1)


class AnchorCoder:
    def __init__(self, spec: ModelSpec) -> None:
        self.classes, self.rotated, self.heading = len(spec.categories), spec.rotated, spec.heading
        self.anchors = spec.anchors or AnchorSpec()
        self.sincos = self.anchors.encoding == "sincos"
        self.regression_size = (6 if self.sincos else 5) if spec.rotated else 4
        self.first_cell = cell_anchors(self.anchors, spec.rotated, STRIDES[0])

    def priors(self, shapes: tuple[tuple[int, int], ...], device: torch.device) -> Tensor:
        return _priors(self.anchors, self.rotated, shapes, device)

    def flatten(self, maps: Sequence[Tensor]) -> HeadOutputs:
        """The logits keep the network's precision: they are too many to convert at once."""
        levels = len(maps) // 2
        shapes = tuple((int(each.shape[2]), int(each.shape[3])) for each in maps[:levels])
        logits, regression = _join(maps[:levels], self.classes), _join(maps[levels:], self.regression_size).float()
        return HeadOutputs(logits, regression, self.priors(shapes, regression.device), shapes)

    def decode(self, regression: Tensor, priors: Tensor) -> Tensor:
        centre = priors[..., :2] + regression[..., :2] * priors[..., 2:4]
        sides = regression[..., 2:4].clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp() * priors[..., 2:4]
        if not self.rotated:  # clipped to the padded input, as NVIDIA's are
            low = torch.minimum((centre - sides / 2).clamp(min=0), priors[..., 5:] - 1)
            high = torch.minimum((centre + sides / 2).clamp(min=1), priors[..., 5:])
            return torch.cat([(low + high) / 2, high - low, torch.zeros_like(regression[..., :1])], -1)
        if self.sincos:
            theta = atan2(regression[..., 4:5], regression[..., 5:6])
        else:
            theta = wrap_angle(priors[..., 4:5] + regression[..., 4:5], 2 * math.pi if self.heading else math.pi)
        return torch.cat([centre, sides, theta], -1)

    def encode(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        """The regression outputs that `decode` turns into these boxes."""
        sides, theta = anchors[..., 2:4], boxes[..., 4:5]
        parts = [(boxes[..., :2] - anchors[..., :2]) / sides, (boxes[..., 2:4] / sides).log()]
        if self.rotated and self.sincos:
            parts += [theta.sin(), theta.cos()]
        elif self.rotated:
            parts.append(wrap_angle(theta - anchors[..., 4:5], 2 * math.pi))
        return torch.cat(parts, -1)

    def identity_regression(self) -> Tensor:
        """(A, D): the regression outputs with which each anchor of a cell proposes itself."""
        return self.encode(self.first_cell, self.first_cell)
