"""A network with its optimiser and averaged weights: everything that one step changes."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from odtk._utils.device import cpu_has_bfloat16, keep_freed_memory
from odtk._utils.distributed import World
from odtk.data.loader import Batch
from odtk.models.family import family_of
from odtk.models.network import Network
from odtk.models.optimize.depthwise import speed_up_depthwise
from odtk.training.gradients import Gradients, GraphedGradients
from odtk.training.muon import Muon, suits
from odtk.training.recipe import Recipe

RATE_SHARES = {"backbone": 0.5, "label_offset": 10.0}  # of the learning rate
LARGEST_GRADIENT = 10.0
AVERAGED_SHARE = 0.05  # the average reaches back over about this share of the steps so far


def _precision(device: torch.device, full: bool) -> torch.dtype:
    if full:
        return torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bfloat16() else torch.float32


def _optimisers(network: Network, recipe: Recipe, dtype: torch.dtype) -> tuple[torch.optim.Optimizer, Muon | None]:
    """NVIDIA's SGD alone, or Muon for the layers that it suits and AdamW for the rest."""
    named = [(name, each) for name, each in network.body.named_parameters() if each.requires_grad]
    if recipe.sgd:
        group = {"params": [each for _, each in named], "share": 1.0}
        return torch.optim.SGD([group], recipe.lr, momentum=0.9, weight_decay=recipe.weight_decay, fused=True), None
    matrices, others = [], defaultdict(list)
    for name, each in named:
        part = name.partition(".")[0]
        if suits(each) and part != "outputs":
            matrices.append((each, RATE_SHARES.get(part, 1.0)))
        else:
            others[RATE_SHARES.get(part, 1.0), recipe.weight_decay * (each.ndim > 1)].append(each)
    groups = [{"params": each, "share": share, "weight_decay": decay} for (share, decay), each in others.items()]
    muon = Muon(matrices, recipe.weight_decay, dtype if dtype == torch.bfloat16 else torch.float32)
    return torch.optim.AdamW(groups, recipe.lr, betas=(0.9, 0.99), fused=True), muon


class Learner:
    def __init__(self, network: Network, recipe: Recipe, world: World, full_precision: bool) -> None:
        self.world, self.dtype = world, _precision(world.device, full_precision)
        self.network = network.to(world.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        on_gpu = world.device.type == "cuda"
        if not on_gpu:
            keep_freed_memory()
            speed_up_depthwise(network.body)
        graphed = on_gpu and recipe.stages[0].crop and network.coder.fixed_shapes
        self.gradients = (GraphedGradients if graphed else Gradients)(network, world.device, self.dtype)
        if self.dtype == torch.float16:
            self.gradients.loss_scale.fill_(16)
        self.optimiser, self.muon = _optimisers(network, recipe, self.dtype)
        self.state = network.body.state_dict()
        self.averaged = {} if recipe.sgd else {k: v.clone() for k, v in self.state.items() if v.is_floating_point()}
        self._pairs = list(self.averaged.values()), [self.state[name] for name in self.averaged]

    def step(self, batch: Batch, rate: float, iteration: int) -> Tensor:
        """Learn from a batch. Returns the class and box loss, on the device, without waiting for it."""
        self.gradients(batch)
        flat, loss_scale = self.gradients.flat, self.gradients.loss_scale
        self.world.all_reduce_sum(flat)
        count = flat[-1].clamp(min=1)
        grads = flat[:-3].div_(count * loss_scale)
        norm = torch.linalg.vector_norm(grads)
        grads.mul_((LARGEST_GRADIENT / norm).clamp(max=1)).nan_to_num_(0, 0, 0)
        if self.dtype == torch.float16:  # keep the gradients just inside its range
            loss_scale.mul_(torch.where(norm.isfinite(), 1.001, 0.5))
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self.optimiser.step()
        if self.muon:
            self.muon.step(rate)
        if self.averaged:
            torch._foreach_lerp_(*self._pairs, 1 / (1 + AVERAGED_SHARE * iteration))
        return flat[-3:-1] / count

    def weights(self) -> dict[str, Tensor]:
        """A copy, on the CPU, of the weights to judge and keep."""
        weights = {name: value.to("cpu", copy=True) for name, value in (self.state | self.averaged).items()}
        return family_of(self.network.spec).to_inference_weights(weights, self.network.spec)

    def state_dict(self) -> dict[str, Any]:
        state = {"latest": self.state, "averaged": self.averaged, "optimiser": self.optimiser.state_dict()["state"]}
        return state | {"momenta": self.muon.momenta if self.muon else []}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.body.load_state_dict(state["latest"])
        for name, value in self.averaged.items():
            value.copy_(state["averaged"][name])
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state["optimiser"]})
        for own, stored in zip(self.muon.momenta if self.muon else [], state["momenta"], strict=True):
            own.copy_(stored)
