"""RetinaNet's loss: focal loss with γ = 2 on the classes, and smooth L1 loss on the regression outputs."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from odtk.models.coder import HeadOutputs, Loss, Targets
from odtk.models.retinanet.anchors import AnchorCoder
from odtk.models.retinanet.matcher import match

FOCAL_ALPHA = 0.25  # the weight of a positive; a negative has the rest
SMOOTH_L1_BETA = 0.11
_GPU_CHUNK, _CPU_CHUNK = 1 << 25, 1 << 17  # logits that are converted to float32 at a time


def retinanet_loss(outputs: HeadOutputs, targets: Targets, coder: AnchorCoder) -> Loss:
    anchors = outputs.priors[:, :5]
    matched = match(anchors, coder.first_cell, targets, len(outputs.logits), coder.anchors.ious)
    locations = matched.images, matched.anchors
    class_loss = focal_loss(outputs.logits, matched.counted, (*locations, targets.labels[matched.objects]))

    truth = targets.boxes[matched.objects]
    equivalents = _equivalent_boxes(truth) if coder.rotated and not coder.heading else truth[None]
    wanted = coder.encode(equivalents, anchors[matched.anchors])
    given = outputs.regression[locations].expand_as(wanted)
    # An anchor is judged by the equivalent box nearest to its output, so equal boxes never pull it different ways.
    box_loss = F.smooth_l1_loss(given, wanted, reduction="none", beta=SMOOTH_L1_BETA).sum(2).min(0).values
    return Loss(class_loss, box_loss.sum(), class_loss.new_full((), len(box_loss)))


def _equivalent_boxes(boxes: Tensor) -> Tensor:
    """(N, 5) to (4, N, 5): each box rotated by every multiple of 90 degrees, its sides swapped to stay the same."""
    x, y, w, h, theta = boxes.unbind(1)
    sides = [(w, h), (h, w)] * 2
    return torch.stack([torch.stack([x, y, *sides[n], theta + n * math.pi / 2], 1) for n in range(4)])


def focal_loss(logits: Tensor, counted: Tensor, positives: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    """(B,) sums, in float32, over the `counted` (B, K) rows of (B, K, C) logits. `positives` index the true ones."""
    return _FocalLoss.apply(logits, counted, *positives)


def _negative_loss(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The unweighted focal loss of logits whose target is 0, and its gradient."""
    probability = logits.sigmoid()
    squared = probability.square()
    loss = F.softplus(logits).mul_(squared)
    return loss, squared.sub_(loss, alpha=2).mul_(probability).add_(loss, alpha=2)


class _FocalLoss(torch.autograd.Function):
    """Takes every logit for a negative, and then corrects the positives.

    With 80 classes a batch has a hundred million logits, so a tensor of targets and autograd's intermediate results
    would take gigabytes.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, counted: Tensor, *positives: Tensor) -> Tensor:
        rows = logits.flatten(0, 1)
        gradients, sums = torch.empty_like(rows), rows.new_empty(len(rows), dtype=torch.float32)
        chunk_rows = max((_GPU_CHUNK if rows.is_cuda else _CPU_CHUNK) // rows.shape[1], 1)
        chunks = (each.split(chunk_rows) for each in (rows, gradients, sums))
        for chunk, chunk_gradients, chunk_sums in zip(*chunks, strict=True):
            loss, gradient = _negative_loss(chunk.float())
            torch.sum(loss, 1, out=chunk_sums)
            chunk_gradients.copy_(gradient)

        positive_logits = logits[positives].float()
        loss, gradient = _negative_loss(-positive_logits)
        loss_as_negative, _ = _negative_loss(positive_logits)
        ratio = FOCAL_ALPHA / (1 - FOCAL_ALPHA)
        gradients = gradients.view(logits.shape).index_put_(positives, (-ratio * gradient).to(gradients.dtype))
        sums = sums.view(counted.shape).index_put_(positives[:2], ratio * loss - loss_as_negative, accumulate=True)
        weights = counted * (1 - FOCAL_ALPHA)
        ctx.save_for_backward(gradients, weights)
        return (sums * weights).sum(1)

    @staticmethod
    def backward(ctx: Any, by_image: Tensor) -> tuple[Tensor | None, ...]:
        gradients, weights = ctx.saved_tensors
        return gradients * (weights * by_image[:, None]).to(gradients.dtype)[..., None], None, None, None, None
