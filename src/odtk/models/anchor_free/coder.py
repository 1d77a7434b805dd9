"""What the default model's outputs mean, and how they are trained: each cell of the pyramid proposes one box.

A cell's values are a centre offset in strides, the log of both sides, and the angle as up to three vectors:

- (cos 2θ, sin 2θ), as long as the object is elongated, gives the axis of w;
- (cos 4θ, sin 4θ), as long as the object is square, gives the angle where there is no long axis;
- (cos θ, sin θ), with a heading, only picks the front, so that a wrong pick cannot spoil the box.

None of them jumps as an object turns, so accuracy has no seam.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from odtk.geometry import wrap_angle
from odtk.models.anchor_free.assigner import STRIDES, assign, cell_priors, covered, pair_iou
from odtk.models.coder import IGNORE, HeadOutputs, Loss, Targets, atan2
from odtk.spec import ModelSpec

BASE_SIDE = 3.0  # in strides: the side of a box whose value is zero
ELONGATED = 1.5  # from this aspect ratio on, the long axis alone gives the angle


class CellCoder:
    fixed_shapes = True

    def __init__(self, spec: ModelSpec) -> None:
        self.classes, self.rotated, self.heading = len(spec.categories), spec.rotated, spec.heading
        self.regression_size = 4 + 4 * spec.rotated + 2 * spec.heading

    def flatten(self, maps: Sequence[Tensor]) -> HeadOutputs:
        shapes = tuple((int(each.shape[2]), int(each.shape[3])) for each in maps)
        rows = torch.cat([each.permute(0, 2, 3, 1).flatten(1, 2) for each in maps], 1).float()
        return HeadOutputs(
            rows[..., : self.classes], rows[..., self.classes :], cell_priors(shapes, rows.device), shapes
        )

    def decode(self, values: Tensor, priors: Tensor) -> Tensor:
        stride = priors[..., 2:]
        centre = priors[..., :2] + values[..., :2] * stride
        sides = values[..., 2:4].clamp(-6, 6).exp() * (BASE_SIDE * stride)
        theta = self._angle(*values[..., 4:].unbind(-1)) if self.rotated else torch.zeros_like(values[..., 0])
        return torch.cat([centre, sides, theta[..., None]], -1)

    def _angle(self, cos2: Tensor, sin2: Tensor, cos4: Tensor, sin4: Tensor, *front: Tensor) -> Tensor:
        axis = atan2(sin2, cos2) / 2
        weight = (cos2 * cos2 + sin2 * sin2 + 1e-2).rsqrt()
        edges = atan2(sin4 + 2 * cos2 * sin2 * weight, cos4 + (cos2 * cos2 - sin2 * sin2) * weight) / 4
        theta = edges + ((axis - edges) / (math.pi / 2)).round() * (math.pi / 2)
        if not self.heading:
            return wrap_angle(theta, math.pi)
        backwards = front[0] * theta.cos() + front[1] * theta.sin() < 0
        return wrap_angle(torch.where(backwards, theta + math.pi, theta), 2 * math.pi)

    def _angle_vectors(self, boxes: Tensor) -> Tensor:
        """The values that `_angle` should be given for these boxes."""
        w, h, theta = boxes[:, 2:3], boxes[:, 3:4], boxes[:, 4:5]
        # Signed, so that where h is the longer side the vector points along h.
        long = torch.ones_like(w) if self.heading else ((w / h).log() / math.log(ELONGATED)).clamp(-1, 1)
        lengths = {2: long, 4: 1 - long.abs(), 1: torch.ones_like(w)}
        turns = (2, 4, 1) if self.heading else (2, 4)
        return torch.cat([lengths[n] * f(n * theta) for n in turns for f in (torch.cos, torch.sin)], 1)

    def loss(self, outputs: HeadOutputs, targets: Targets) -> Loss:
        batch, cells, classes = outputs.logits.shape
        logits, values = outputs.logits.reshape(-1, classes), outputs.regression.flatten(0, 1)
        truth = torch.cat([targets.boxes[:, :2], targets.boxes[:, 2:4].clamp(min=0.5), targets.boxes[:, 4:]], 1)
        with torch.no_grad():
            cell, quality = assign(outputs, targets._replace(boxes=truth), self.decode)  # both (N, chosen)
            row = targets.images[:, None] * cells + cell
            slot = row * classes + targets.labels.clamp(min=0)[:, None]
            wanted = logits.new_zeros(logits.numel()).index_add_(0, slot.flatten(), quality.flatten()).view_as(logits)
            ignored = covered(outputs, targets, targets.labels == IGNORE).flatten()
            counted = ~ignored | (wanted.sum(1) > 0)

        error = (logits.sigmoid() - wanted).square()  # the quality focal loss
        class_loss = 4 * error * F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        class_loss = (class_loss.sum(1) * counted).view(batch, cells).sum(1)

        chosen = values.index_select(0, row.flatten()).view(*row.shape, self.regression_size)
        boxes, truth = self.decode(chosen, outputs.priors[cell]), truth[:, None]
        # IoU alone rewards a thin box for hedging, by growing wider and shorter. The distances keep pulling.
        sides = truth[..., 2:4].sort(descending=True).values if self.rotated and not self.heading else truth[..., 2:4]
        box_loss = (boxes[..., 2:4] / sides).log().abs().sum(-1) + _centre_error(boxes, truth)
        box_loss = box_loss + 1.5 * (1 - pair_iou(boxes, truth))
        if self.rotated:
            vectors = self._angle_vectors(truth[:, 0])[:, None].expand(-1, row.shape[1], -1)
            angle = F.smooth_l1_loss(chosen[..., 4:], vectors, reduction="none", beta=0.2).sum(-1)
            box_loss = box_loss + 0.5 * angle
        return Loss(class_loss, (box_loss * quality).sum(), quality.sum())


def _centre_error(boxes: Tensor, truth: Tensor) -> Tensor:
    """How far each centre is off, along and across the true box, as shares of its sides."""
    (x, y), cos, sin = (boxes[..., :2] - truth[..., :2]).unbind(-1), truth[..., 4].cos(), truth[..., 4].sin()
    w, h = truth[..., 2:4].clamp(min=STRIDES[0]).unbind(-1)
    return (x * cos + y * sin).abs() / w + (y * cos - x * sin).abs() / h
