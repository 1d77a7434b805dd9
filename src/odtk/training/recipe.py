"""The numbers of a training run: the user's where given, or else ours or NVIDIA's."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from odtk._utils.cpu import usable_cores
from odtk.data.augment import PRESETS, Augmentation
from odtk.data.dataset import Dataset
from odtk.data.scale import image_scales
from odtk.data.statistics import choose_crop, favours_upright
from odtk.errors import OdtkError
from odtk.spec import ModelSpec
from odtk.training.settings import TrainingSettings

NVIDIA_AUGMENTATION = Augmentation(brightness=0.002, contrast=0.002, saturation=0.002, hue=0.0002)


GROWTH, GROW_AT = 5 / 3, 0.6  # on a CPU, crops grow by this factor at this point of training
CALM_AT, CALM_ZOOM = 0.8, 1.15  # from here on, samples are much as inference will find them
MOST_PIXELS = 1 << 28  # in one device's step: several times what the largest GPU holds


class Stage(NamedTuple):
    until: float  # progress, from 0 to 1
    crop: int | None  # None for whole images
    batch: int
    augmentation: Augmentation


@dataclass(frozen=True)
class Recipe:
    iters: int | None  # training ends at this step...
    seconds: float | None  # ...or else at this time
    stages: tuple[Stage, ...]
    sgd: bool  # NVIDIA's optimiser, in place of AdamW with averaged weights
    lr: float
    weight_decay: float
    warmup: int
    milestones: tuple[int, ...]
    gamma: float
    val_iters: int | None

    def stage(self, progress: float) -> Stage:
        return next(each for each in self.stages if progress < each.until)

    def rate(self, iteration: int, progress: float) -> float:
        """The learning rate at a step, where `progress` runs from 0 to 1."""
        warm = 0.1 + 0.9 * min(1, iteration / self.warmup) if self.warmup else 1
        if self.milestones:
            return self.lr * warm * self.gamma ** sum(iteration >= step for step in self.milestones)
        return self.lr * warm * (0.01 + 0.99 * (1 + math.cos(math.pi * min(progress, 1))) / 2)


def _augmentation(settings: TrainingSettings, spec: ModelSpec, dataset: Dataset) -> Augmentation:
    nvidia = spec.arch == "retinanet" and not settings.augment
    preset = settings.augment or ("level" if favours_upright(dataset) or not spec.rotated else "overhead")
    chosen = NVIDIA_AUGMENTATION if nvidia else PRESETS.get(preset)
    if chosen is None:
        raise OdtkError(f"--augment {settings.augment}: choose from {', '.join(PRESETS)}")
    if not spec.rotated:  # a turned upright box has no exact label
        chosen = replace(chosen, free_turns=0)
    if settings.augment_rotate:
        chosen = replace(chosen, quarter_turns=1)
    if settings.augment_free_rotate:
        quarters = float(settings.augment_rotate)
        chosen = replace(chosen, free_turns=1, turn_range=settings.augment_free_rotate, quarter_turns=quarters)
    if settings.jitter:
        chosen = replace(chosen, short_sides=settings.jitter)
    elif nvidia and spec.input.resize:  # 640 to 1024 at NVIDIA's 800
        chosen = replace(chosen, short_sides=(round(0.8 * spec.input.resize), round(1.28 * spec.input.resize)))
    colours = {name: getattr(settings, f"augment_{name}") for name in ("brightness", "contrast", "saturation", "hue")}
    if spec.input.bands != 3 and (settings.augment_hue or settings.augment_saturation):
        raise OdtkError(
            f"--augment-hue and --augment-saturation need 3 bands, and these images have {spec.input.bands}"
        )
    return replace(chosen, **{name: value for name, value in colours.items() if value is not None})


def default_minutes(dataset: Dataset, spec: ModelSpec, device: torch.device, processes: int) -> float:
    """Long enough to see every pixel about a hundred times, within 5 to 60 minutes, or 2 to 120 on GPUs."""
    pixels = float((dataset.sizes.prod(1) * image_scales(dataset, spec.input) ** 2).sum())
    on_gpu = device.type == "cuda"
    a_second = (4e8 * processes if on_gpu else 4e6 * min(usable_cores(), 8)) / (4 if spec.arch == "large" else 1)
    low, high = (2, 120) if on_gpu else (5, 60)
    return round(min(max(100 * pixels / a_second / 60, low), high))


def _stages(
    settings: TrainingSettings, spec: ModelSpec, dataset: Dataset, on_gpu: bool, processes: int
) -> tuple[Stage, ...]:
    """Small crops teach the most for their pixels. Large ones teach long objects, and the context of whole images."""
    if settings.batch and settings.batch < processes:
        raise OdtkError(f"--batch {settings.batch} counts over all devices, and there are {processes}")

    augmentation = _augmentation(settings, spec, dataset)

    def stage(until: float, side: float, cpu_pixels: int) -> Stage:
        crop, pixels = spec.input.padded(side), 4_000_000 if on_gpu else cpu_pixels  # in one device's step
        return Stage(until, crop, settings.batch or processes * max(4, round(pixels / crop**2 / 2) * 2), augmentation)

    if spec.arch == "retinanet":
        crop = settings.crop and spec.input.padded(settings.crop)
        return (Stage(math.inf, crop, settings.batch or 2 * processes, augmentation),)
    if settings.crop:
        early, late = [], stage(CALM_AT, settings.crop, 450_000)
    else:
        least = choose_crop(dataset, spec.input)
        early = [] if on_gpu else [stage(GROW_AT, least, 450_000)]
        late = stage(CALM_AT, max(least, min(int(least * GROWTH) - 16, 512)), 800_000)
    return *early, late, late._replace(until=math.inf, augmentation=replace(augmentation, zoom=CALM_ZOOM, mixing=0))


def choose_recipe(
    settings: TrainingSettings, spec: ModelSpec, dataset: Dataset, device: torch.device, processes: int
) -> Recipe:
    nvidia = spec.arch == "retinanet"
    iters, minutes = settings.iters, settings.minutes
    milestones = settings.milestones or ((60_000, 80_000) if nvidia and not minutes else ())
    if settings.gamma and not milestones:
        raise OdtkError("--gamma needs --milestones; without them the rate decays smoothly")
    if not (iters or minutes):
        iters, minutes = (90_000, None) if nvidia else (None, default_minutes(dataset, spec, device, processes))

    stages = _stages(settings, spec, dataset, device.type == "cuda", processes)
    _, crop, batch, _ = stages[-1]
    if batch / processes * (crop or spec.input.resize or min(spec.input.height_width)) ** 2 > MOST_PIXELS:
        raise OdtkError(f"--batch {batch} of this size is past the limit of {MOST_PIXELS:,} pixels a device and step")
    decay = settings.regularization_l2
    return Recipe(
        iters=iters and max(1, round(iters * settings.schedule)),
        seconds=minutes and minutes * 60 * settings.schedule,
        stages=stages,
        sgd=nvidia,
        lr=settings.lr or (0.01 if nvidia else 0.002),
        weight_decay=(1e-4 if nvidia else 0.05) if decay is None else decay,
        warmup=(1000 if nvidia else 50) if settings.warmup is None else settings.warmup,
        milestones=tuple(round(step * settings.schedule) for step in milestones),
        gamma=settings.gamma or 0.1,
        val_iters=settings.val_iters or (8000 if nvidia and iters else None),
    )
