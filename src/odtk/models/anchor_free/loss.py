"""The default model's loss: quality focal loss on the classes; IoU and L1 losses on the boxes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from odtk.models.anchor_free.assigner import Assignment, assign, ignored_cells, iou_with_truth
from odtk.models.anchor_free.coder import STRIDES, CellCoder
from odtk.models.coder import HeadOutputs, Loss, Targets

# Relative to the L1 losses on the centre and on the log of the sides.
CLASS_WEIGHT = 4.0
IOU_WEIGHT = 1.5
ANGLE_WEIGHT = 0.5
ANGLE_BETA = 0.2  # the smooth L1 loss on the angle vectors is quadratic below this error
MIN_TRUE_SIDE = 0.5  # pixels: keeps the log of a side finite


def anchor_free_loss(outputs: HeadOutputs, targets: Targets, coder: CellCoder) -> Loss:
    boxes = targets.boxes
    truth = torch.cat([boxes[:, :2], boxes[:, 2:4].clamp(min=MIN_TRUE_SIDE), boxes[:, 4:]], 1)
    with torch.no_grad():
        assigned = assign(outputs, targets._replace(boxes=truth), coder)
    rows = targets.images[:, None] * len(outputs.priors) + assigned.cells  # into the batch's B * K locations
    class_loss = _class_loss(outputs, targets, assigned, rows)

    regression = outputs.regression.flatten(0, 1).index_select(0, rows.flatten())
    regression = regression.view(*rows.shape, coder.regression_size)
    box_loss = _box_loss(regression, outputs.priors[assigned.cells], truth, coder)
    return Loss(class_loss, (box_loss * assigned.target_scores).sum(), assigned.target_scores.sum())


def _class_loss(outputs: HeadOutputs, targets: Targets, assigned: Assignment, rows: Tensor) -> Tensor:
    """(B,): the quality focal loss, which is cross-entropy weighted by the square of the score's error."""
    batch, locations, classes = outputs.logits.shape
    logits = outputs.logits.reshape(-1, classes)
    with torch.no_grad():
        indices = (rows * classes + targets.labels.clamp(min=0)[:, None]).flatten()
        wanted = logits.new_zeros(logits.numel()).index_add_(0, indices, assigned.target_scores.flatten())
        wanted = wanted.view_as(logits)
        counted = ~ignored_cells(outputs, targets).flatten() | (wanted.sum(1) > 0)
    squared_error = (logits.sigmoid() - wanted).square()
    loss = CLASS_WEIGHT * squared_error * F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return (loss.sum(1) * counted).view(batch, locations).sum(1)


def _box_loss(regression: Tensor, priors: Tensor, truth: Tensor, coder: CellCoder) -> Tensor:
    """(N, TOP_K): the loss of each assigned cell against its object's true box, one of (N, 5).

    An IoU loss alone rewards a thin box for hedging, by growing wider and shorter. The L1 losses do not.
    """
    boxes, truth = coder.decode(regression, priors), truth[:, None]
    true_sides = truth[..., 2:4]
    if coder.rotated and not coder.heading:  # the decoded angle is that of the long side
        true_sides = true_sides.sort(descending=True).values
    loss = (boxes[..., 2:4] / true_sides).log().abs().sum(-1) + _centre_error(boxes, truth)
    loss = loss + IOU_WEIGHT * (1 - iou_with_truth(boxes, truth))
    if coder.rotated:
        vectors = coder.encode_angle(truth[:, 0])[:, None].expand(-1, regression.shape[1], -1)
        angle_loss = F.smooth_l1_loss(regression[..., 4:], vectors, reduction="none", beta=ANGLE_BETA).sum(-1)
        loss = loss + ANGLE_WEIGHT * angle_loss
    return loss


def _centre_error(boxes: Tensor, truth: Tensor) -> Tensor:
    """How far each centre is off, along and across the true box, as fractions of its sides."""
    x, y = (boxes[..., :2] - truth[..., :2]).unbind(-1)
    cos, sin = truth[..., 4].cos(), truth[..., 4].sin()
    w, h = truth[..., 2:4].clamp(min=STRIDES[0]).unbind(-1)
    return (x * cos + y * sin).abs() / w + (y * cos - x * sin).abs() / h
