"""Which of RetinaNet's anchors learn which object, by exact IoU."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from odtk.geometry import best_matches
from odtk.models.coder import IGNORE, Targets

# An object with less than this fraction of the smallest anchor's area is matched as if it had that, or none would fit.
MIN_AREA_RATIO = 0.6
CELL_SIDE = 8.0  # a cell is left out of the loss if a square of this side at its centre touches an ignored region


class AnchorMatches(NamedTuple):
    images: Tensor  # (M,): for each anchor that learns an object, its image...
    anchors: Tensor  # ...its index there...
    objects: Tensor  # ...and the object's row in the targets
    counted: Tensor  # (B, K): whether an anchor is either background or one of those


def _best_free_anchors(anchors: Tensor, boxes: Tensor, iou: Tensor, best: Tensor) -> dict[int, int]:
    """A different anchor for each box, as {anchor: box}, given each box's best anchor and its IoU with it.

    Where two boxes have the same best anchor, the one that fits it worse takes its next best.
    """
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


def _enlarged(boxes: np.ndarray, min_area: float) -> np.ndarray:
    enlarged = boxes.copy()
    enlarged[:, 2:4] *= np.sqrt(min_area / (boxes[:, 2] * boxes[:, 3]).clip(1e-6, min_area))[:, None]
    return enlarged


def _cells_clear_of(regions: Tensor, anchors: Tensor, anchors_per_cell: int) -> Tensor:
    """A mask of the cells that touch none of the (N, 5) regions."""
    cells = anchors[::anchors_per_cell].clone()
    cells[:, 2:4], cells[:, 4] = CELL_SIDE, 0
    return best_matches(cells, regions)[0] == 0


def match(
    anchors: Tensor, first_cell: Tensor, targets: Targets, batch: int, ious: tuple[float, float]
) -> AnchorMatches:
    """Match (K, 5) anchors, which repeat the shapes of a cell like `first_cell`, in each of `batch` images.

    An anchor is background below the first of `ious`, and learns an object from the second. Every object also takes
    its best free anchor, however low their IoU.
    """
    anchors, to_device = anchors.contiguous(), partial(torch.as_tensor, device=anchors.device)
    boxes, labels, images = (each.cpu().numpy() for each in targets)
    has_area = boxes[:, 2] * boxes[:, 3] > 0
    is_object, is_ignored = has_area & (labels != IGNORE), has_area & (labels == IGNORE)
    rows = np.flatnonzero(is_object)[np.argsort(images[is_object], kind="stable")]  # image by image
    starts = np.searchsorted(images[rows], np.arange(batch + 1))
    objects = to_device(_enlarged(boxes[rows], MIN_AREA_RATIO * first_cell[:, 2:4].prod(1).min().item()))

    iou = anchors.new_zeros(batch, len(anchors))
    best_object = torch.zeros_like(iou, dtype=torch.long)  # counted within each image
    forced = []
    for image in np.unique(images[rows]).tolist():
        own = objects[starts[image] : starts[image + 1]]
        iou[image], best_object[image], object_iou, best_anchor = best_matches(anchors, own)
        owners = _best_free_anchors(anchors, own, object_iou, best_anchor)
        forced += [(image, anchor, box) for anchor, box in owners.items()]
    in_image, anchor, box = to_device(np.array(forced, np.int64).reshape(-1, 3)).T
    iou[in_image, anchor], best_object[in_image, anchor] = 1, box
    background, foreground = iou < max(ious[0], 1e-6), iou >= max(ious[1], 1e-6)

    for image in np.unique(images[is_ignored]).tolist():
        clear = _cells_clear_of(to_device(boxes[is_ignored & (images == image)]), anchors, len(first_cell))
        background[image].view(len(clear), -1).logical_and_(clear[:, None])
    in_image, anchor = foreground.nonzero(as_tuple=True)
    row = to_device(rows)[to_device(starts)[in_image] + best_object[in_image, anchor]]
    return AnchorMatches(in_image, anchor, row, background | foreground)
