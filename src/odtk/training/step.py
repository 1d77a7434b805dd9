"""One training step, and everything that it changes: the network, its optimisers and the EMA of its weights."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.swa_utils import get_ema_multi_avg_fn

from odtk._utils.device import cpu_has_bfloat16, keep_freed_memory
from odtk._utils.distributed import World
from odtk._utils.internals import foreach_copy_
from odtk.data.batch import Batch
from odtk.models.family import family_of
from odtk.models.network import Network
from odtk.models.optimize.depthwise import speed_up_depthwise
from odtk.training.gradients import Gradients, GraphedGradients
from odtk.training.muon import Muon, suits_muon
from odtk.training.recipe import Recipe

MAX_GRADIENT_NORM = 10.0
EMA_SPAN = 0.05  # the EMA reaches back over about this fraction of the steps so far
SGD_MOMENTUM = 0.9
ADAMW_BETAS = 0.9, 0.99
# For float16. The loss is a sum over the batch, so it needs far less scaling than GradScaler's default for a mean.
INITIAL_LOSS_SCALE, LOSS_SCALE_GROWTH_STEPS = 16.0, 700


def _precision(device: torch.device, full_precision: bool) -> torch.dtype:
    if full_precision:
        return torch.float32
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bfloat16() else torch.float32


def _optimisers(network: Network, recipe: Recipe, dtype: torch.dtype) -> tuple[Optimizer, Muon | None]:
    """SGD alone, or Muon for the layers that it suits and AdamW for the rest."""
    defaults = family_of(network.spec).recipe
    matrices, others = [], defaultdict(list)
    for name, weight in network.body.named_parameters():
        if not weight.requires_grad:
            continue
        part = name.partition(".")[0]
        multiplier = defaults.learning_rate_multipliers.get(part, 1.0)
        if defaults.optimiser == "muon" and suits_muon(weight) and part not in defaults.output_layers:
            matrices.append((weight, multiplier))
        else:
            decays = weight.ndim > 1 or defaults.optimiser == "sgd"  # NVIDIA's SGD decays biases too
            others[multiplier, recipe.weight_decay * decays].append(weight)
    groups = [
        {"params": weights, "multiplier": multiplier, "weight_decay": decay}
        for (multiplier, decay), weights in others.items()
    ]
    if defaults.optimiser == "sgd":
        return SGD(groups, recipe.learning_rate, momentum=SGD_MOMENTUM, fused=True), None
    muon = Muon(matrices, recipe.weight_decay, dtype if dtype == torch.bfloat16 else torch.float32)
    return AdamW(groups, recipe.learning_rate, betas=ADAMW_BETAS, fused=True), muon


class Learner:
    def __init__(self, network: Network, recipe: Recipe, world: World, full_precision: bool) -> None:
        device, self.family = world.device, family_of(network.spec)
        self.world, self.dtype = world, _precision(device, full_precision)
        self.network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        if device.type == "cpu":
            keep_freed_memory()
            speed_up_depthwise(network.body)
        self.scaler = None
        if self.dtype == torch.float16:
            self.scaler = torch.amp.GradScaler(device.type, INITIAL_LOSS_SCALE, growth_interval=LOSS_SCALE_GROWTH_STEPS)
        graphed = device.type == "cuda" and recipe.stages[0].crop and self.family.loss_has_fixed_shapes
        self.gradients = (GraphedGradients if graphed else Gradients)(network, device, self.dtype, self.scaler)
        self.optimiser, self.muon = _optimisers(network, recipe, self.dtype)
        self._nonfinite_steps = torch.zeros((), dtype=torch.int64, device=device)

        self.weights = network.body.state_dict()
        averaged = [name for name, each in self.weights.items() if each.is_floating_point() and self.family.recipe.ema]
        self.ema = {name: self.weights[name].clone() for name in averaged}
        self._ema_pairs = list(self.ema.values()), [self.weights[name] for name in averaged]

    def step(self, batch: Batch, learning_rate: float, iteration: int) -> Tensor:
        """Learn from a batch. Returns the class and box loss, on the device, without waiting for it."""
        gradients = self.gradients
        optimisers = [self.optimiser, self.muon] if self.muon else [self.optimiser]
        gradients.compute(batch)
        self.world.all_reduce_sum(gradients.buffer)
        normaliser = gradients.normaliser.clamp(min=1)
        gradients.flat.div_(normaliser)
        if self.scaler:
            for optimiser in optimisers:
                self.scaler.unscale_(optimiser)
            self.scaler.update()

        # A gradient that is not finite becomes zero, and is counted. Skipping the step would mean waiting for the GPU.
        norm = torch.linalg.vector_norm(gradients.flat)
        self._nonfinite_steps += ~norm.isfinite()
        gradients.flat.mul_((MAX_GRADIENT_NORM / norm).clamp(max=1)).nan_to_num_(0, 0, 0)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = learning_rate * group.get("multiplier", 1.0)
            optimiser.step()
        if self.ema:
            # swa_utils.AveragedModel would wait for the GPU in every step, to read its counter.
            get_ema_multi_avg_fn(decay=1 - 1 / (1 + EMA_SPAN * iteration))(*self._ema_pairs, None)
        return gradients.losses / normaliser

    def take_nonfinite_steps(self) -> int:
        """How many steps since the last call had a gradient that was not finite."""
        count = int(self._nonfinite_steps)
        self._nonfinite_steps.zero_()
        return count

    def synchronise_statistics(self) -> None:
        """Give every process the mean of their batch norm statistics, the only state in which they differ."""
        if self.world.size == 1:
            return
        names = [name for name, each in self.network.body.named_buffers() if each.is_floating_point()]
        statistics = [state[name] for state in (self.weights, self.ema) for name in names if name in state]
        if statistics:
            mean = torch.cat([each.flatten() for each in statistics]) / self.world.size
            self.world.all_reduce_sum(mean)
            parts = mean.split([each.numel() for each in statistics])
            foreach_copy_(statistics, [part.view_as(each) for part, each in zip(parts, statistics, strict=True)])

    def inference_weights(self) -> dict[str, Tensor]:
        """A copy, on the CPU, of the weights to validate and keep."""
        weights = {name: value.to("cpu", copy=True) for name, value in (self.weights | self.ema).items()}
        return self.family.to_inference_weights(weights, self.network.spec)

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs. Checkpoints store it under these keys."""
        return {
            "latest": self.weights,
            "averaged": self.ema,
            "optimiser": self.optimiser.state_dict()["state"],
            "momenta": self.muon.momenta if self.muon else [],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.body.load_state_dict(state["latest"])
        for name, value in self.ema.items():
            value.copy_(state["averaged"][name])
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state["optimiser"]})
        for own, stored in zip(self.muon.momenta if self.muon else [], state["momenta"], strict=True):
            own.copy_(stored)
