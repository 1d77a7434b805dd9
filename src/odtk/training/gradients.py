"""The forward and backward pass over one batch: as it is, or replayed from a CUDA graph."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from odtk._utils.device import record_graph
from odtk._utils.internals import foreach_copy_
from odtk.data.batch import Batch
from odtk.models.coder import IGNORE, Targets
from odtk.models.family import family_of
from odtk.models.network import Network


class _ObjectTensors(NamedTuple):
    """`Objects` as tensors, with the ignored ones labelled IGNORE."""

    boxes: Tensor
    labels: Tensor
    samples: Tensor
    transforms: Tensor


def _as_tensors(batch: Batch, device: torch.device) -> tuple[Tensor, _ObjectTensors]:
    """The pixels and objects, ready to be copied to `device` without waiting for it."""

    def tensor(array: np.ndarray | Tensor) -> Tensor:
        result = torch.as_tensor(array)
        return result.pin_memory() if device.type == "cuda" and result.is_cpu else result

    objects = batch.objects
    labels = np.where(objects.ignored, IGNORE, objects.labels)
    return tensor(batch.pixels), _ObjectTensors(
        *map(tensor, (objects.boxes, labels, objects.samples, objects.transforms))
    )


class Gradients:
    """Computes the gradient of a batch's summed loss.

    `buffer` holds everything that must be summed over devices, so that one all-reduce does it. These are views of it:
    `flat`, of which every parameter's `.grad` is a view in turn; `losses`, the class and box loss; and `normaliser`.
    """

    def __init__(
        self, network: Network, device: torch.device, dtype: torch.dtype, scaler: torch.amp.GradScaler | None = None
    ) -> None:
        self.network, self.device, self.dtype, self.scaler = network, device, dtype, scaler
        self.family = family_of(network.spec)
        self.parameters = [each for each in network.parameters() if each.requires_grad]
        sizes = [each.numel() for each in self.parameters]
        self.buffer = torch.zeros(sum(sizes) + 3, device=device)
        self.flat, self.losses, self.normaliser = self.buffer.split([sum(sizes), 2, 1])
        self.views = [
            part.as_strided(parameter.shape, parameter.stride())
            for part, parameter in zip(self.flat.split(sizes), self.parameters, strict=True)
        ]
        for parameter, view in zip(self.parameters, self.views, strict=True):
            parameter.grad = view

    def compute(self, batch: Batch) -> None:
        pixels, objects = _as_tensors(batch, self.device)
        on_device = _ObjectTensors(*(each.to(self.device, non_blocking=True) for each in objects))
        self._forward_backward(pixels.to(self.device, non_blocking=True), on_device)

    def _forward_backward(self, pixels: Tensor, objects: _ObjectTensors) -> None:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32, cache_enabled=False):
            outputs = self.network(pixels)
        self._priors = outputs.priors  # a recorded graph reads this memory, which their cache may let go of
        targets = Targets(objects.boxes, objects.labels, objects.samples)
        targets = self.family.adjust_targets(self.network.body, targets, objects.transforms)
        loss = self.family.loss(outputs, targets, self.network.spec)
        losses = torch.stack([loss.classes.sum(), loss.boxes])
        total = self.scaler.scale(losses.sum()) if self.scaler else losses.sum()
        foreach_copy_(self.views, torch.autograd.grad(total, self.parameters, materialize_grads=True))
        self.losses.copy_(losses.detach())
        self.normaliser.copy_(loss.normaliser.detach())


class GraphedGradients(Gradients):
    """For crops on a GPU, where a step is thousands of small kernels that run faster than Python launches them.

    A graph reads fixed tensors, so the objects are padded to a capacity. It is recorded again when they outgrow that,
    or when the crops change.
    """

    _graph: torch.cuda.CUDAGraph | None = None
    _pixels: Tensor
    _objects: _ObjectTensors

    def compute(self, batch: Batch) -> None:
        pixels, objects = _as_tensors(batch, self.device)
        count = len(objects.boxes)
        if self._graph is None or count > len(self._objects.boxes) or pixels.shape != self._pixels.shape:
            self._graph, capacity = None, 2 * count + 64
            self._pixels = torch.empty_like(pixels, device=self.device)
            self._objects = _ObjectTensors(
                *(torch.empty((capacity, *each.shape[1:]), dtype=each.dtype, device=self.device) for each in objects)
            )
        self._pixels.copy_(pixels, non_blocking=True)
        for padded, field in zip(self._objects, objects, strict=True):
            padded[:count].copy_(field, non_blocking=True)
            padded[count:].fill_(IGNORE if padded is self._objects.labels else 0)
        if self._graph is None:
            self._graph = record_graph(lambda: self._forward_backward(self._pixels, self._objects))
        else:
            self._graph.replay()
