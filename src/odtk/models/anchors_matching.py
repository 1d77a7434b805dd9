"""Which of RetinaNet's anchors learn which object, by exact IoU."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from odtk.geometry import best_matches
from odtk.models.coder import IGNORE, Targets

LEAST_AREA = (
    0.6  # of the smallest anchor's. A smaller object is matched as if enlarged to this, or it would match none.
)
CELL_SIDE = 8.0  # a cell is left out of the loss if a square of this side at its centre touches an ignored region


class Matches(NamedTuple):
    images: Tensor  # (M,): for each anchor that learns an object, its image...
    anchors: Tensor  # ...its index there...
    objects: Tensor  # ...and the object's row in the targets
    counted: Tensor  # (B, K): whether an anchor is either background or one of those


def _own_anchors(anchors: Tensor, boxes: Tensor, iou: Tensor, best: Tensor) -> dict[int, int]:
    """A different anchor for each box, as {anchor: box}. Where two share a best, the worse fit takes its next."""
    owners: dict[int, int] = {}
    waiting = list(range(len(boxes)))
    while True:
        claims = sorted(zip(iou.tolist(), best.tolist(), waiting, strict=True), reverse=True)
        waiting = [box for fit, anchor, box in claims if fit > 0 and owners.setdefault(anchor, box) != box]
        if not waiting:
            return owners
        anchors = anchors.clone()
        anchors[list(owners), 2:4] = 0
        _, _, iou, best = best_matches(anchors, boxes[waiting])


def match(anchors: Tensor, first_cell: Tensor, targets: Targets, batch: int, ious: tuple[float, float]) -> Matches:
    """Match (K, 5) anchors, which repeat the shapes of a cell like `first_cell`, in each of `batch` images."""
    anchors, device = anchors.contiguous(), anchors.device
    boxes, labels, images = (each.cpu().numpy() for each in targets)
    areas, least = boxes[:, 2] * boxes[:, 3], LEAST_AREA * first_cell[:, 2:4].prod(1).min().item()
    grown = boxes.copy()
    grown[:, 2:4] *= np.sqrt(least / areas.clip(1e-6, least))[:, None]
    owner = torch.full((batch, len(anchors)), -1, device=device)
    counted = torch.ones_like(owner, dtype=torch.bool)
    for image in range(batch):
        here = (images == image) & (areas > 0)
        if len(rows := np.flatnonzero(here & (labels != IGNORE))):
            objects = torch.from_numpy(grown[rows]).to(device)
            iou, nearest, *of_boxes = best_matches(anchors, objects)
            owners = _own_anchors(anchors, objects, *of_boxes)
            taken, takers = torch.tensor([list(owners), list(owners.values())], dtype=torch.long, device=device)
            nearest[taken] = takers
            learns = ((iou >= ious[1]) & (iou > 0)).index_fill_(0, taken, True)
            owner[image] = torch.where(learns, torch.from_numpy(rows).to(device)[nearest], -1)
            counted[image] = iou < ious[0]
        if len(regions := boxes[here & (labels == IGNORE)]):
            cells = anchors[:: len(first_cell)].clone()
            cells[:, 2:4], cells[:, 4] = CELL_SIDE, 0
            clear = best_matches(cells, torch.from_numpy(regions).to(device))[0] == 0
            counted[image].view(len(cells), -1).logical_and_(clear[:, None])
    learning = owner >= 0
    place = learning.nonzero(as_tuple=True)
    return Matches(place[0], place[1], owner[place], counted | learning)
