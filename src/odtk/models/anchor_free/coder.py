"""What the default model's outputs mean: each cell of the feature pyramid proposes one box.

A cell's regression outputs are a centre offset in strides, the log of both sides, and the angle as up to three vectors:

- (cos 2θ, sin 2θ) gives the long axis. Its length falls to zero as the object becomes square.
- (cos 4θ, sin 4θ) gives the direction of the edges. Its length falls to zero as the object becomes elongated.
- (cos θ, sin θ), with a heading, only picks the front, so that a wrong pick cannot spoil the box.

None of them jumps as an object rotates, so no angle is harder to learn than another.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from odtk.geometry import wrap_angle
from odtk.models.coder import HeadOutputs, atan2
from odtk.spec import ModelSpec

STRIDES = (8, 16, 32)
BASE_SIDE = 3.0  # in strides: the side of a box whose regression output is zero
MAX_LOG_SIDE = 6
ELONGATED = 1.5  # from this aspect ratio on, the long axis alone gives the angle


@lru_cache(64)
def cell_priors(shapes: tuple[tuple[int, int], ...], device: torch.device) -> Tensor:
    """(K, 3): each cell's centre x, centre y and stride."""
    with torch.inference_mode(False):  # training may use what validation has cached
        levels = []
        for (rows, columns), stride in zip(shapes, STRIDES, strict=True):
            y, x = torch.meshgrid(torch.arange(rows) + 0.5, torch.arange(columns) + 0.5, indexing="ij")
            levels.append(torch.stack([x, y, torch.ones_like(x)], -1).flatten(0, 1) * stride)
        return torch.cat(levels).to(device)


class CellCoder:
    def __init__(self, spec: ModelSpec) -> None:
        self.classes, self.rotated, self.heading = len(spec.categories), spec.rotated, spec.heading
        self.regression_size = 4 + 4 * spec.rotated + 2 * spec.heading

    def flatten(self, maps: Sequence[Tensor]) -> HeadOutputs:
        shapes = tuple((int(each.shape[2]), int(each.shape[3])) for each in maps)
        rows = torch.cat([each.permute(0, 2, 3, 1).flatten(1, 2) for each in maps], 1).float()
        logits, regression = rows[..., : self.classes], rows[..., self.classes :]
        return HeadOutputs(logits, regression, cell_priors(shapes, rows.device), shapes)

    def decode(self, regression: Tensor, priors: Tensor) -> Tensor:
        stride = priors[..., 2:]
        centre = priors[..., :2] + regression[..., :2] * stride
        sides = regression[..., 2:4].clamp(-MAX_LOG_SIDE, MAX_LOG_SIDE).exp() * (BASE_SIDE * stride)
        if self.rotated:
            theta = self._decode_angle(*regression[..., 4:].unbind(-1))
        else:
            theta = torch.zeros_like(regression[..., 0])
        return torch.cat([centre, sides, theta[..., None]], -1)

    def _decode_angle(self, cos2: Tensor, sin2: Tensor, cos4: Tensor, sin4: Tensor, *front: Tensor) -> Tensor:
        """Both vectors together give the angle up to 90 degrees, and the long axis picks among those four."""
        long_axis = atan2(sin2, cos2) / 2
        # Squaring the 2θ vector as a complex number makes it a 4θ vector, and this gives it its length back.
        inverse_length = (cos2 * cos2 + sin2 * sin2 + 1e-2).rsqrt()
        edges = atan2(sin4 + 2 * cos2 * sin2 * inverse_length, cos4 + (cos2 * cos2 - sin2 * sin2) * inverse_length) / 4
        theta = edges + ((long_axis - edges) / (math.pi / 2)).round() * (math.pi / 2)
        if not self.heading:
            return wrap_angle(theta, math.pi)
        backwards = front[0] * theta.cos() + front[1] * theta.sin() < 0
        return wrap_angle(torch.where(backwards, theta + math.pi, theta), 2 * math.pi)

    def encode_angle(self, boxes: Tensor) -> Tensor:
        """The angle vectors (N, 4 or 6) that `decode` should be given for (N, 5) boxes."""
        w, h, theta = boxes[:, 2:3], boxes[:, 3:4], boxes[:, 4:5]
        # Signed, so that where h is the longer side the vector points along h.
        elongation = torch.ones_like(w) if self.heading else ((w / h).log() / math.log(ELONGATED)).clamp(-1, 1)
        lengths = {2: elongation, 4: 1 - elongation.abs()}  # by the multiple of θ
        if self.heading:
            lengths[1] = torch.ones_like(w)
        return torch.cat([length * f(n * theta) for n, length in lengths.items() for f in (torch.cos, torch.sin)], 1)
