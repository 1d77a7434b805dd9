"""The types that pass between a network, its loss and decoding, whatever the architecture."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

IGNORE = -1  # in place of a class: a region that is neither an object nor background


class HeadOutputs(NamedTuple):
    """A network's outputs at K locations (cells or anchors) in each of B images, before decoding."""

    logits: Tensor  # (B, K, classes)
    regression: Tensor  # (B, K, D): what `Coder.decode` turns into boxes
    priors: Tensor  # (K, P): where each location is, in the coder's own terms
    shapes: tuple[tuple[int, int], ...]  # rows and columns of each pyramid level


class Targets(NamedTuple):
    """The true objects of a batch, as one list. Rows that only pad the list are IGNORE boxes of no size."""

    boxes: Tensor  # (N, 5)
    labels: Tensor  # (N,): a class, or IGNORE
    images: Tensor  # (N,): which image of the batch


class Loss(NamedTuple):
    """Sums over a batch. Training adds each up over all devices, and then divides the losses by `normaliser`."""

    classes: Tensor  # (B,)
    boxes: Tensor  # ()
    normaliser: Tensor  # (): how many locations learn an object, each counted by its weight


class Coder(Protocol):
    """What a network's output maps mean."""

    def flatten(self, maps: Sequence[Tensor]) -> HeadOutputs:
        """Join the body's output maps."""

    def decode(self, regression: Tensor, priors: Tensor) -> Tensor:
        """(..., D) and (..., P) to boxes (..., 5), in float32 and with operators that ONNX and TensorRT have."""


def regression_at(outputs: HeadOutputs, locations: Tensor) -> Tensor:
    """The regression outputs (B, N, D) at (B, N) locations."""
    return outputs.regression.gather(1, locations[..., None].repeat(1, 1, int(outputs.regression.shape[2])))


def atan2(y: Tensor, x: Tensor) -> Tensor:
    """torch.atan2 with a finite gradient at the origin."""
    return torch.atan2(y, torch.where(x.abs() < 1e-6, 1e-6, x))
