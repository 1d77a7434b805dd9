"""Which cells of the default model learn which object: task-aligned assignment.

Only the cells near each object are considered, so the cost follows the number of objects. No tensor's shape depends on
the values in another, so a CUDA graph can hold all of it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from odtk.geometry import paired_iou
from odtk.geometry.tensors import broadcast_iou
from odtk.models.anchor_free.coder import STRIDES, CellCoder
from odtk.models.coder import IGNORE, HeadOutputs, Targets

WINDOW = 4  # an object's candidates are the WINDOW x WINDOW cells around its centre, on every level
TOP_K = 10  # of which it takes at most this many
MIN_SIDE = 12.0  # a thinner object is widened to this, so that at any angle it holds a cell's centre
SCORE_POWER, IOU_POWER = 0.5, 6.0  # a cell's alignment is the product of its score and its IoU, to these powers
MIN_IOU = 0.01  # so that a cell whose box misses the object still has some alignment
TARGET_POWER = 0.35  # of a cell's relative alignment. At 1, a large object's many good cells all learn low scores
MIN_TARGET = 0.1  # for an object's best cell, however badly it fits
_IOU_STEPS = 2**20  # IoUs are compared as whole numbers, so that ties can be broken


class Assignment(NamedTuple):
    cells: Tensor  # (N, TOP_K): for each object, indices into its image's K locations
    target_scores: Tensor  # (N, TOP_K): the score that each should give. Zero where the cell was not taken after all


def iou_with_truth(boxes: Tensor, truth: Tensor) -> Tensor:
    """(N, K): the exact, differentiable IoU of (N, K, 5) boxes with (N, 1, 5) true ones."""
    if boxes.is_cuda:
        return broadcast_iou(boxes, truth)
    # `paired_iou` refuses what is not finite. Reporting that training has diverged is left to the loop.
    pairs = (each.expand_as(boxes).nan_to_num(0, 0, 0).flatten(0, 1) for each in (boxes, truth))
    return paired_iou(*pairs).view(boxes.shape[:2])


def _inside(points: Tensor, boxes: Tensor) -> Tensor:
    """(N, K): whether each of (N or 1, K, 2) points lies in the box of its row, widened to MIN_SIDE."""
    x, y = points[..., 0] - boxes[:, 0:1], points[..., 1] - boxes[:, 1:2]
    cos, sin = boxes[:, 4:5].cos(), boxes[:, 4:5].sin()
    half = boxes[:, 2:4].clamp(min=MIN_SIDE) / 2
    return ((x * cos + y * sin).abs() < half[:, :1]) & ((y * cos - x * sin).abs() < half[:, 1:])


def ignored_cells(outputs: HeadOutputs, targets: Targets) -> Tensor:
    """(B, K): whether a cell lies in an ignored region."""
    boxes, images = targets.boxes, targets.images
    ignored = (targets.labels == IGNORE) & (boxes[:, 2] > 0)
    if not ignored.is_cuda:  # selecting rows saves time, but a GPU would have to wait for their number
        boxes, images, ignored = boxes[ignored], images[ignored], ignored[ignored]
    inside = _inside(outputs.priors[None, :, :2], boxes) & ignored[:, None]
    return outputs.logits.new_zeros(outputs.logits.shape[:2]).index_add_(0, images, inside.float()) > 0


def _candidates(centres: Tensor, shapes: tuple[tuple[int, int], ...]) -> tuple[Tensor, Tensor]:
    """The cells around (N, 2) centres as (N, C) indices, and whether each is on its map."""
    steps = torch.arange(WINDOW, device=centres.device)
    cells, valid, level_start = [], [], 0
    for (rows, columns), stride in zip(shapes, STRIDES, strict=True):
        corner = (centres / stride - (WINDOW - 1) / 2).floor().long()
        x, y = (corner[:, :1] + steps)[:, None, :], (corner[:, 1:] + steps)[:, :, None]
        on_map = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
        cells.append(((level_start + y * columns + x) * on_map).flatten(1))
        valid.append(on_map.flatten(1))
        level_start += rows * columns
    return torch.cat(cells, 1), torch.cat(valid, 1)


def _wins_cell(outputs: HeadOutputs, images: Tensor, cells: Tensor, iou: Tensor) -> Tensor:
    """(N, TOP_K): a cell that several objects want goes to the one that it fits best, and on a tie to the last."""
    in_batch = (images * len(outputs.priors) + cells).flatten()
    claims = (iou * _IOU_STEPS).long() * len(cells) + torch.arange(len(cells), device=cells.device)[:, None]
    best = in_batch.new_zeros(outputs.logits.shape[:2].numel()).scatter_reduce_(0, in_batch, claims.flatten(), "amax")
    return best[in_batch].view_as(claims) == claims


def assign(outputs: HeadOutputs, targets: Targets, coder: CellCoder) -> Assignment:
    """Each object takes the nearby cells that already score and fit it best."""
    images, labels = targets.images[:, None], targets.labels[:, None]
    cells, valid = _candidates(targets.boxes[:, :2], outputs.shapes)
    priors = outputs.priors[cells]
    valid &= _inside(priors[..., :2], targets.boxes) & (labels != IGNORE)
    boxes = coder.decode(outputs.regression[images, cells], priors)
    iou = iou_with_truth(boxes, targets.boxes[:, None]).clamp(min=MIN_IOU)
    scores = outputs.logits[images, cells, labels.clamp(min=0)].sigmoid().clamp(min=1e-6)
    alignment, best = (scores**SCORE_POWER * iou**IOU_POWER * valid).topk(TOP_K)
    cells, iou = cells.gather(1, best), iou.gather(1, best) * (alignment > 0)

    won = _wins_cell(outputs, images, cells, iou)
    alignment, iou = alignment * won, iou * won
    relative = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30)
    return Assignment(cells, relative**TARGET_POWER * iou.amax(1, keepdim=True).clamp(min=MIN_TARGET))
