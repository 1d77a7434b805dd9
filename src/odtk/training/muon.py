"""Muon: momentum whose matrices are made orthogonal, so that a layer learns in all directions at the same pace.

torch's own takes only 2-D weights, one at a time, and always computes in bfloat16, which many CPUs emulate slowly.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from odtk._utils.device import record_graph

MOMENTUM = 0.9
_POLYNOMIAL = 3.4445, -4.775, 2.0315  # Jordan et al., 2024: five rounds bring every singular value near 1


def suits(weight: Tensor) -> bool:
    """Whether a weight mixes many inputs into many outputs. Depthwise, first and last layers do not."""
    return weight.ndim in (2, 4) and weight.shape[0] >= 24 and weight.shape[1] >= 16


def orthogonal(matrices: Tensor) -> Tensor:
    """(N, R, C) matrices with the same singular vectors and singular values near 1, by Newton-Schulz iteration."""
    tall, (a, b, c) = matrices.shape[1] > matrices.shape[2], _POLYNOMIAL
    x = matrices.mT if tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


def _matrix(weight: Tensor) -> Tensor:
    """A 2-D view of a linear layer's or a channels-last convolution's weight."""
    return weight.detach().movedim(1, -1).view(len(weight), -1)


class Muon:
    """Steps are sized like AdamW's, so both take the same rate. `weights` pairs each weight with its share of it."""

    def __init__(self, weights: Sequence[tuple[Tensor, float]], decay: float, dtype: torch.dtype) -> None:
        alike: dict[tuple[torch.Size, float], list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight, share in weights:
            assert weight.grad is not None  # and it is always this tensor
            alike[_matrix(weight).shape, share].append((_matrix(weight), _matrix(weight.grad)))
        self.groups = [
            (key[1], [each for each, _ in pairs], [grad for _, grad in pairs]) for key, pairs in alike.items()
        ]
        self.momenta = [torch.zeros_like(torch.stack(matrices)) for _, matrices, _ in self.groups]
        self.decay, self.dtype = decay, dtype
        self.rate = self.momenta[0].new_zeros(())
        self.graph: torch.cuda.CUDAGraph | None = None

    def step(self, rate: float) -> None:
        self.rate.fill_(rate)
        if self.graph:
            self.graph.replay()
        elif self.rate.is_cuda:
            self.graph = record_graph(self._update)
        else:
            self._update()

    def _update(self) -> None:
        for (share, matrices, grads), momentum in zip(self.groups, self.momenta, strict=True):
            ahead = torch.stack(grads)
            ahead.lerp_(momentum.lerp_(ahead, 1 - MOMENTUM), MOMENTUM)
            direction = orthogonal(ahead.to(self.dtype))
            change = torch.stack(matrices).mul_(self.decay).add_(direction, alpha=0.2 * max(ahead.shape[1:]) ** 0.5)
            torch._foreach_sub_(matrices, change.mul_(self.rate).unbind(), alpha=share)
