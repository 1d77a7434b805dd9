"""The forward and backward pass over one batch: as it is, or replayed from a CUDA graph."""

import torch
from torch import Tensor

from odtk._utils.device import record_graph
from odtk.data.loader import Batch
from odtk.models.coder import IGNORE, Targets
from odtk.models.family import family_of
from odtk.models.network import Network


class Gradients:
    """Leaves the gradient of a batch's summed loss in `flat`, of which every parameter's `.grad` is a view.

    The last three entries of `flat` are the class loss, the box loss and the count to divide by, so that one
    all-reduce sums everything over all devices.
    """

    def __init__(self, network: Network, device: torch.device, dtype: torch.dtype) -> None:
        self.network, self.device, self.dtype = network, device, dtype
        self.parameters = [each for each in network.parameters() if each.requires_grad]
        sizes = [each.numel() for each in self.parameters]
        self.flat = torch.zeros(sum(sizes) + 3, device=device)
        self.views = [
            part.as_strided(parameter.shape, parameter.stride())
            for part, parameter in zip(self.flat[:-3].split(sizes), self.parameters, strict=True)
        ]
        for parameter, view in zip(self.parameters, self.views, strict=True):
            parameter.grad = view
        self.loss_scale = torch.ones((), device=device)
        self.family = family_of(network.spec)

    def _compute(self, pixels: Tensor, objects: Tensor) -> None:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32, cache_enabled=False):
            outputs = self.network(pixels)
        targets = Targets(objects[:, :5], objects[:, 5].long(), objects[:, 6].long())
        targets = self.family.adjust_targets(self.network.body, targets, objects[:, 7:].unflatten(1, (2, 2)))
        loss = self.network.coder.loss(outputs, targets)
        self.priors = outputs.priors  # a recorded graph reads this memory, which their cache may let go of
        totals = torch.stack([loss.classes.sum(), loss.boxes, loss.weight])
        grads = torch.autograd.grad(totals[:2].sum() * self.loss_scale, self.parameters, materialize_grads=True)
        torch._foreach_copy_(self.views, grads)
        self.flat[-3:] = totals.detach()

    def __call__(self, batch: Batch) -> None:
        self._compute(batch.pixels.to(self.device, non_blocking=True), batch.objects.to(self.device, non_blocking=True))


class GraphedGradients(Gradients):
    """For batches of one size. A step is thousands of small kernels, which run faster than Python launches them."""

    graph: torch.cuda.CUDAGraph | None = None
    pixels: Tensor
    objects: Tensor

    def __call__(self, batch: Batch) -> None:
        count = len(batch.objects)
        if self.graph is None or count > len(self.objects):
            self.graph = None
            self.pixels = torch.empty_like(batch.pixels, device=self.device)
            self.objects = torch.empty(2 * count + 64, batch.objects.shape[1], device=self.device)
        self.pixels.copy_(batch.pixels, non_blocking=True)
        self.objects[:count].copy_(batch.objects, non_blocking=True)
        self.objects[count:].zero_()[:, 5] = IGNORE
        if self.graph is None:
            self.graph = record_graph(lambda: self._compute(self.pixels, self.objects))
        else:
            self.graph.replay()
