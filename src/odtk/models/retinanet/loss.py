"""Focal loss with γ = 2, without a tensor of targets: with 80 classes a batch has a hundred million logits."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

ALPHA = 0.25


def _against(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The unweighted loss of logits that ought to be low, and its slope."""
    chance, surprise = logits.sigmoid(), F.softplus(logits)
    square = chance.square()
    loss = surprise.mul_(square)
    return loss, square.sub_(loss, alpha=2).mul_(chance).add_(loss, alpha=2)


class _Focal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, counted: Tensor, *positives: Tensor) -> Tensor:
        rows = logits.flatten(0, 1)
        slopes, sums = torch.empty_like(rows), rows.new_empty(len(rows), dtype=torch.float32)
        step = max((1 << 25 if rows.is_cuda else 1 << 17) // rows.shape[1], 1)
        for part, part_slopes, part_sums in zip(rows.split(step), slopes.split(step), sums.split(step), strict=True):
            loss, slope = _against(part.float())
            torch.sum(loss, 1, out=part_sums)
            part_slopes.copy_(slope)
        chosen = logits[positives].float()
        (loss, slope), (as_background, _) = _against(-chosen), _against(chosen)
        share = ALPHA / (1 - ALPHA)
        slopes = slopes.view(logits.shape).index_put_(positives, (-share * slope).to(slopes.dtype))
        sums = sums.view(counted.shape).index_put_(positives[:2], share * loss - as_background, accumulate=True)
        weights = counted * (1 - ALPHA)
        ctx.save_for_backward(slopes, weights)
        return (sums * weights).sum(1)

    @staticmethod
    def backward(ctx: Any, by_image: Tensor) -> tuple[Tensor | None, ...]:
        slopes, weights = ctx.saved_tensors
        return slopes * (weights * by_image[:, None]).to(slopes.dtype)[..., None], None, None, None, None


def focal_loss(logits: Tensor, counted: Tensor, positives: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    """(B,) sums, in float32, over the `counted` (B, K) rows of (B, K, C) logits. `positives` index the true ones."""
    return _Focal.apply(logits, counted, *positives)
