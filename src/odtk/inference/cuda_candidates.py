"""Picking the logits above a threshold on a GPU, best first, in one pass over them and with fixed shapes."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from odtk.geometry.gpu_tiles import Value

_SPAN, _RANKED = 4096, 16  # logits that one program reads; candidates that one program ranks


@triton.jit(do_not_specialize=["least", "capacity"])
def _collect(
    logits: Value, size: Value, least: Value, counts: Value, found: Value, capacity: Value, span: tl.constexpr
) -> None:
    """List the candidates, in whatever order the programs come to them."""
    image, index = tl.program_id(1).to(tl.int64), tl.program_id(0) * span + tl.arange(0, span)
    above = tl.load(logits + image * size + index, index < size, -float("inf")).to(tl.float32) > least
    total = tl.sum(above.to(tl.int32))
    if total > 0:
        slot = tl.atomic_add(counts + image, total.to(tl.int64)) + tl.cumsum(above.to(tl.int32), 0) - 1
        tl.store(found + image * capacity + slot, index, above & (slot < capacity))


@triton.jit(do_not_specialize=["size", "capacity"])
def _rank(
    logits: Value, size: Value, counts: Value, found: Value, order: Value, capacity: Value, span: tl.constexpr
) -> None:
    """Put each candidate after those that beat it: a higher logit, or an equal one with a lower index."""
    image, slot = tl.program_id(1).to(tl.int64), tl.program_id(0) * span + tl.arange(0, span)
    count = tl.minimum(tl.load(counts + image), capacity).to(tl.int32)
    if tl.program_id(0) * span < count:
        index = tl.load(found + image * capacity + slot, slot < count, 0)[:, None]
        logit, rank = tl.load(logits + image * size + index), tl.zeros((span,), tl.int32)
        start = 0
        while start < count:
            other_slot = start + tl.arange(0, 256)[None, :]
            other = tl.load(found + image * capacity + other_slot, other_slot < count, 0)
            other_logit = tl.load(logits + image * size + other)
            beaten = (other_logit > logit) | ((other_logit == logit) & (other < index))
            rank += tl.sum((beaten & (other_slot < count)).to(tl.int32), 1)
            start += 256
        tl.store(order + image * capacity + rank[:, None], index, (slot < count)[:, None])


def best_above(logits: Tensor, least: float, capacity: int) -> tuple[Tensor, Tensor]:
    """For contiguous (B, N) logits: (B, capacity) indices, and (B,) counts. A count above `capacity` spoils its row."""
    batch, size = logits.shape
    zeros = torch.zeros(batch * (2 * capacity + 1), dtype=torch.int64, device=logits.device)
    found, order, counts = zeros.split([batch * capacity, batch * capacity, batch])
    _collect[triton.cdiv(size, _SPAN), batch](logits, size, least, counts, found, capacity, _SPAN)
    _rank[triton.cdiv(capacity, _RANKED), batch](logits, size, counts, found, order, capacity, _RANKED)
    return order.view(batch, capacity), counts
