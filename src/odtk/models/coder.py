"""What every architecture provides besides its layers: the meaning of its outputs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class HeadOutputs(NamedTuple):
    """A network's answer at K places (cells or anchors) in each of B images, before decoding."""

    logits: Tensor  # (B, K, classes)
    regression: Tensor  # (B, K, D): what `Coder.decode` turns into boxes
    priors: Tensor  # (K, P): where each place is
    shapes: tuple[tuple[int, int], ...]  # rows and columns of each pyramid level


class Targets(NamedTuple):
    """The true objects of a batch, as one list."""

    boxes: Tensor  # (N, 5)
    labels: Tensor  # (N,): a class, or IGNORE for a region to leave out of the loss
    images: Tensor  # (N,): which image of the batch. Rows that only pad the list are IGNORE boxes of no size.


class Loss(NamedTuple):
    """Sums over a batch. Training divides by `weight`, after adding both up over all devices."""

    classes: Tensor  # (B,)
    boxes: Tensor  # ()
    weight: Tensor  # ()


IGNORE = -1


class Coder(Protocol):
    fixed_shapes: bool  # `loss` never waits for the device, so that a CUDA graph can hold it

    def flatten(self, maps: Sequence[Tensor]) -> HeadOutputs:
        """Join the body's output maps."""

    def decode(self, values: Tensor, priors: Tensor) -> Tensor:
        """(..., D) and (..., P) to boxes (..., 5), in float32 and with operators that ONNX and TensorRT have."""

    def loss(self, outputs: HeadOutputs, targets: Targets) -> Loss: ...


def regression_at(outputs: HeadOutputs, places: Tensor) -> Tensor:
    """(B, N) places to their values (B, N, D)."""
    return outputs.regression.gather(1, places[..., None].repeat(1, 1, int(outputs.regression.shape[2])))


def atan2(y: Tensor, x: Tensor) -> Tensor:
    """torch.atan2 with a finite gradient at the origin."""
    return torch.atan2(y, torch.where(x.abs() < 1e-6, 1e-6, x))
