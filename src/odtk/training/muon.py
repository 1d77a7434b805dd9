"""Muon: momentum whose matrices are made orthogonal, so that a layer learns in all directions at the same pace.

torch.optim.Muon takes only 2-D weights, one at a time, and always computes in bfloat16, which many CPUs emulate slowly.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from odtk._utils.device import record_graph
from odtk._utils.internals import foreach_sub_

MOMENTUM = 0.9
ADAMW_UPDATE_RMS = 0.2  # updates are scaled to this, so that Muon and AdamW take the same learning rate
MIN_OUTPUTS, MIN_INPUTS = 24, 16
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315  # Jordan et al., 2024


def suits_muon(weight: Tensor) -> bool:
    """Whether a weight mixes many inputs into many outputs. Depthwise and first layers do not."""
    return weight.ndim in (2, 4) and weight.shape[0] >= MIN_OUTPUTS and weight.shape[1] >= MIN_INPUTS


def orthogonalise(matrices: Tensor) -> Tensor:
    """(N, R, C) matrices with the same singular vectors and singular values near 1, by Newton-Schulz iteration."""
    tall, (a, b, c) = matrices.shape[1] > matrices.shape[2], _NEWTON_SCHULZ_COEFFICIENTS
    x = matrices.mT if tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


def _as_matrix(weight: Tensor) -> Tensor:
    """A 2-D view of a linear layer's or a channels-last convolution's weight."""
    return weight.detach().movedim(1, -1).view(len(weight), -1)


class _Stack(NamedTuple):
    """Matrices of one shape, which are updated together."""

    multiplier: float  # of the learning rate
    matrices: list[Tensor]
    gradients: list[Tensor]


class Muon(torch.optim.Optimizer):
    """`weights` pairs each weight with its learning rate multiplier. Each `.grad` must remain the same tensor."""

    def __init__(self, weights: Sequence[tuple[Tensor, float]], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__([weight for weight, _ in weights], {"lr": 0.0})
        alike: dict[tuple[torch.Size, float], list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight, multiplier in weights:
            assert weight.grad is not None
            alike[_as_matrix(weight).shape, multiplier].append((_as_matrix(weight), _as_matrix(weight.grad)))
        self.stacks = [
            _Stack(multiplier, [matrix for matrix, _ in pairs], [gradient for _, gradient in pairs])
            for (_, multiplier), pairs in alike.items()
        ]
        self.momenta = [torch.zeros_like(torch.stack(stack.matrices)) for stack in self.stacks]
        self.weight_decay, self.dtype = weight_decay, dtype
        self.learning_rate = self.momenta[0].new_zeros(())  # a tensor, so that a CUDA graph sees it change
        self.graph: torch.cuda.CUDAGraph | None = None

    def step(self) -> None:  # type: ignore[override]
        self.learning_rate.fill_(self.param_groups[0]["lr"])
        if self.graph:
            self.graph.replay()
        elif self.learning_rate.is_cuda:
            self.graph = record_graph(self._update)
        else:
            self._update()

    def _update(self) -> None:
        for stack, momentum in zip(self.stacks, self.momenta, strict=True):
            nesterov = torch.stack(stack.gradients)
            nesterov.lerp_(momentum.lerp_(nesterov, 1 - MOMENTUM), MOMENTUM)
            direction = orthogonalise(nesterov.to(self.dtype))
            size = ADAMW_UPDATE_RMS * max(nesterov.shape[1:]) ** 0.5
            change = torch.stack(stack.matrices).mul_(self.weight_decay).add_(direction, alpha=size)
            foreach_sub_(stack.matrices, change.mul_(self.learning_rate).unbind(), alpha=stack.multiplier)
