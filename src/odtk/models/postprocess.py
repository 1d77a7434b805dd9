"""From a network's undecoded outputs to the candidates that go into NMS."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from odtk.models.coder import HeadOutputs
from odtk.models.network import Network

_SMALLEST_PROBABILITY = 1e-30  # keeps the logits of 0 and 1 finite


class Candidates(NamedTuple):
    """N candidates in each of B images. A candidate is a location together with a class."""

    boxes: Tensor  # (B, N, 5), float32
    logits: Tensor  # (B, N), float32; a score is the sigmoid of its logit
    labels: Tensor  # (B, N), int64


def logit_of(score: float) -> float:
    """The inverse of the sigmoid, so that a score threshold can be applied to logits."""
    return math.log(max(score, _SMALLEST_PROBABILITY) / max(1 - score, _SMALLEST_PROBABILITY))


def select_candidates(
    network: Network, outputs: HeadOutputs, *, capacity: int | None = None, min_logit: float = -math.inf
) -> Candidates:
    """Choose candidates by their logits, and decode only their boxes. Give either `capacity` or `min_logit`.

    With `capacity`, each image gets that many (or all there are), best first. The shapes are fixed and nothing waits
    for the device, so a CUDA graph or an exported program can hold the call.

    With `min_logit`, `outputs` must be those of one image, which gets every candidate above it, in order of location.
    """
    logits = outputs.logits
    batch_size, location_count, class_count = logits.shape
    if capacity is None:
        if batch_size != 1:
            raise ValueError(f"without a capacity, candidates are selected for one image, not for {batch_size}")
        locations, labels = (logits[0] > min_logit).nonzero().T[:, None]
        chosen = logits[0, locations, labels]
    else:
        # The best N candidates lie at the best N locations, and two small searches are faster than one large one.
        chosen, locations = logits.amax(2).topk(min(capacity, location_count), sorted=class_count == 1)
        labels = torch.zeros_like(locations)
        if class_count > 1:
            shortlist = logits.gather(1, locations[..., None].expand(-1, -1, class_count)).flatten(1)
            chosen, index = shortlist.topk(min(capacity, shortlist.shape[1]))
            locations, labels = locations.gather(1, index // class_count), index % class_count
    return Candidates(network.boxes(outputs, locations, labels), chosen.float(), labels)
