"""Which of RetinaNet's anchors learn which object, by exact IoU."""

from functools import partial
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
    anchors = anchors.contiguous()
    boxes, labels, images = (each.cpu().numpy() for each in targets)
    areas, least = boxes[:, 2] * boxes[:, 3], LEAST_AREA * first_cell[:, 2:4].prod(1).min().item()
    grown = boxes.copy()
    grown[:, 2:4] *= np.sqrt(least / areas.clip(1e-6, least))[:, None]
    real, on_device = (areas > 0) & (labels != IGNORE), partial(torch.as_tensor, device=anchors.device)
    rows = np.flatnonzero(real)[np.argsort(images[real], kind="stable")]
    starts, objects = np.searchsorted(images[rows], np.arange(batch + 1)), on_device(grown[rows])
    iou = anchors.new_zeros(batch, len(anchors))
    nearest, owned = torch.zeros_like(iou, dtype=torch.long), []
    for image in np.unique(images[rows]).tolist():
        own = objects[starts[image] : starts[image + 1]]
        iou[image], nearest[image], *of_boxes = best_matches(anchors, own)
        owned += [(image, anchor, box) for anchor, box in _own_anchors(anchors, own, *of_boxes).items()]
    in_image, anchor, box = on_device(np.array(owned, np.int64).reshape(-1, 3)).T
    iou[in_image, anchor], nearest[in_image, anchor] = 1, box
    learning, background = iou >= max(ious[1], 1e-6), iou < max(ious[0], 1e-6)

    ignored = (areas > 0) & ~real
    for image in np.unique(images[ignored]).tolist():
        cells = anchors[:: len(first_cell)].clone()
        cells[:, 2:4], cells[:, 4] = CELL_SIDE, 0
        clear = best_matches(cells, on_device(boxes[ignored & (images == image)]))[0] == 0
        background[image].view(len(cells), -1).logical_and_(clear[:, None])
    in_image, anchor = learning.nonzero(as_tuple=True)
    row = on_device(rows)[on_device(starts)[in_image] + nearest[in_image, anchor]]
    return Matches(in_image, anchor, row, background | learning)
