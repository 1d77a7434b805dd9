"""The training settings that a model family brings, for whatever the user leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class RecipeDefaults:
    optimiser: Literal["muon", "sgd"]  # with Muon, AdamW takes the layers that Muon does not suit
    learning_rate: float
    weight_decay: float
    warmup_steps: int
    ema: bool  # validate and keep an exponential moving average (EMA) of the weights
    learning_rate_multipliers: Mapping[str, float] = field(default_factory=dict)  # by the body's attribute names
    output_layers: tuple[str, ...] = ()  # the body's attributes that Muon must leave to AdamW
    iters: int | None = None  # None: a number of minutes that follows from the data and the device
    relative_cost: float = 1.0  # training time for each pixel, against the small model's
    milestones: tuple[int, ...] = ()  # for a budget in steps. Without them, the learning rate follows a cosine
    val_iters: int | None = None  # for a budget in steps. None: as often as a tenth of the time allows
    images_per_device: int | None = None  # train on so many whole images a step. None: on crops sized from the data
    augment: str | None = None  # a preset of `odtk.data.augment`. None: chosen from the labels' angles
    jitter_ratios: tuple[float, float] | None = None  # with that preset, the range of short sides over `resize`
