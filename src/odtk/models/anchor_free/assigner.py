"""Which cells of the default model learn which object. Cost follows the objects, and every shape is fixed."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from odtk.geometry import paired_iou
from odtk.geometry.tensors import broadcast_iou
from odtk.models.coder import IGNORE, HeadOutputs, Targets

STRIDES = (8, 16, 32)
WINDOW = 4  # an object's candidates are the WINDOW x WINDOW cells around its centre, on every level
CHOSEN = 10  # of which it takes at most this many
TARGET_POWER = 0.35  # of a cell's alignment. At 1, a large object's many good cells all learn low scores
LEAST_SIDE = 12.0  # a thinner object is widened to this, so that at any angle it holds a cell's centre


@lru_cache(64)
def cell_priors(shapes: tuple[tuple[int, int], ...], device: torch.device) -> Tensor:
    """(K, 3): each cell's centre x, centre y and stride."""
    with torch.inference_mode(False):
        levels = []
        for (rows, columns), stride in zip(shapes, STRIDES, strict=True):
            y, x = torch.meshgrid(torch.arange(rows) + 0.5, torch.arange(columns) + 0.5, indexing="ij")
            levels.append(torch.stack([x, y, torch.ones_like(x)], -1).flatten(0, 1) * stride)
        return torch.cat(levels).to(device)


def pair_iou(a: Tensor, b: Tensor) -> Tensor:
    """Exact, differentiable IoU of (N, K, 5) with (N, 1, 5)."""
    if a.is_cuda:
        return broadcast_iou(a, b)
    pairs = (each.expand_as(a).nan_to_num(0, 0, 0).flatten(0, 1) for each in (a, b))  # the loop reports divergence
    return paired_iou(*pairs).view(a.shape[:2])


def _inside(points: Tensor, boxes: Tensor, least_side: float) -> Tensor:
    """(N, K): whether each of (N or 1, K, 2) points lies in the box of its row."""
    x, y = points[..., 0] - boxes[:, 0:1], points[..., 1] - boxes[:, 1:2]
    cos, sin = boxes[:, 4:5].cos(), boxes[:, 4:5].sin()
    half = boxes[:, 2:4].clamp(min=least_side) / 2
    return ((x * cos + y * sin).abs() < half[:, :1]) & ((y * cos - x * sin).abs() < half[:, 1:])


def covered(outputs: HeadOutputs, targets: Targets, rows: Tensor) -> Tensor:
    """(B, K): whether a cell lies in one of the targets that the mask `rows` selects."""
    boxes, images, rows = targets.boxes, targets.images, rows & (targets.boxes[:, 2] > 0)
    if not rows.is_cuda:
        boxes, images, rows = boxes[rows], images[rows], rows[rows]
    inside = _inside(outputs.priors[None, :, :2], boxes, LEAST_SIDE) & rows[:, None]
    return outputs.logits.new_zeros(outputs.logits.shape[:2]).index_add_(0, images, inside.float()) > 0


def _candidates(centres: Tensor, shapes: tuple[tuple[int, int], ...]) -> tuple[Tensor, Tensor]:
    """The cells around (N, 2) centres as (N, C) indices, and whether each is on its map."""
    steps = torch.arange(WINDOW, device=centres.device)
    cells, valid, first = [], [], 0
    for (rows, columns), stride in zip(shapes, STRIDES, strict=True):
        corner = (centres / stride - (WINDOW - 1) / 2).floor().long()
        x, y = (corner[:, :1] + steps)[:, None, :], (corner[:, 1:] + steps)[:, :, None]
        on_map = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
        cells.append(((first + y * columns + x) * on_map).flatten(1))
        valid.append(on_map.flatten(1))
        first += rows * columns
    return torch.cat(cells, 1), torch.cat(valid, 1)


def assign(outputs: HeadOutputs, targets: Targets, decode: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Task-aligned assignment: each object takes the nearby cells that already score and fit it best.

    Returns the cells (N, CHOSEN) and the score each should give, which is zero where a cell was not taken after all.
    """
    images, labels = targets.images[:, None], targets.labels[:, None]
    cell, valid = _candidates(targets.boxes[:, :2], outputs.shapes)
    priors = outputs.priors[cell]
    valid &= _inside(priors[..., :2], targets.boxes, LEAST_SIDE) & (labels != IGNORE)
    iou = pair_iou(decode(outputs.regression[images, cell], priors), targets.boxes[:, None]).clamp(min=0.01)
    score = outputs.logits[images, cell, labels.clamp(min=0)].sigmoid().clamp(min=1e-6)
    alignment, best = (score**0.5 * iou**6.0 * valid).topk(CHOSEN)
    cell, iou = cell.gather(1, best), iou.gather(1, best) * (alignment > 0)

    # A cell that several objects want goes to the one it fits best, and on a tie to the last.
    place = (images * len(outputs.priors) + cell).flatten()
    claim = (iou * 2**20).long() * len(labels) + torch.arange(len(labels), device=cell.device)[:, None]
    winner = place.new_zeros(outputs.logits.shape[:2].numel()).scatter_reduce_(0, place, claim.flatten(), "amax")
    won = winner[place].view_as(claim) == claim
    alignment, iou = alignment * won, iou * won
    relative = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30)
    return cell, relative**TARGET_POWER * iou.amax(1, keepdim=True).clamp(min=0.1)
