"""The numbers of a training run: the user's where given, or else the model family's, or else what suits the data."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from odtk._utils.cpu import usable_cores
from odtk.data.augment import PRESETS, Augmentation
from odtk.data.dataset import Dataset
from odtk.data.scale import image_scales
from odtk.data.statistics import choose_crop, scenes_have_an_up
from odtk.errors import OdtkError, option
from odtk.models.family import family_of
from odtk.spec import ModelSpec
from odtk.training.settings import TrainingSettings

WARMUP_START, COSINE_END = 0.1, 0.01  # the learning rate starts and ends at these fractions of its highest
DEFAULT_GAMMA = 0.1

# Progress runs from 0 to 1.
CROP_GROWTH, CROP_GROWTH_PROGRESS, MAX_GROWN_CROP = 5 / 3, 0.6, 512  # on a GPU, crops are grown from the start
STRONG_AUGMENTATION_END, FINAL_ZOOM = 0.8, 1.15  # afterwards there is no mixup or mosaic, and little zoom

# In one device's step.
CPU_PIXELS, CPU_PIXELS_GROWN, GPU_PIXELS = 450_000, 800_000, 4_000_000
MIN_BATCH = 4
MAX_PIXELS = 1 << 28  # several times what the largest GPU holds

# The default budget.
DEFAULT_EPOCHS = 100
GPU_PIXELS_A_SECOND, CORE_PIXELS_A_SECOND, MAX_USEFUL_CORES = 4e8, 4e6, 8
GPU_MINUTES, CPU_MINUTES = (2, 120), (5, 60)


class Stage(NamedTuple):
    """A part of training in which samples are made one way."""

    until: float  # progress
    crop: int | None  # None for whole images
    batch_size: int  # over all devices
    augmentation: Augmentation


@dataclass(frozen=True)
class Recipe:
    iters: int | None  # training ends at this step...
    seconds: float | None  # ...or else at this time
    stages: tuple[Stage, ...]
    learning_rate: float  # the highest
    weight_decay: float
    warmup_steps: int
    milestones: tuple[int, ...]
    gamma: float
    val_iters: int | None

    def stage_index(self, progress: float) -> int:
        return next(index for index, stage in enumerate(self.stages) if progress < stage.until)

    def learning_rate_at(self, iteration: int, progress: float) -> float:
        """A linear warm-up, times either a step decay at the milestones or a cosine decay."""
        warmup = 1.0
        if self.warmup_steps:
            warmup = WARMUP_START + (1 - WARMUP_START) * min(1, iteration / self.warmup_steps)
        if self.milestones:
            decay = self.gamma ** sum(iteration >= step for step in self.milestones)
        else:
            decay = COSINE_END + (1 - COSINE_END) * (1 + math.cos(math.pi * min(progress, 1))) / 2
        return self.learning_rate * warmup * decay


def _augmentation(settings: TrainingSettings, spec: ModelSpec, dataset: Dataset) -> Augmentation:
    defaults = family_of(spec).recipe
    preset = settings.augment or defaults.augment
    chosen = PRESETS[preset or ("overhead" if spec.rotated and not scenes_have_an_up(dataset) else "level")]
    if not spec.rotated:  # once rotated, an axis-aligned box has no exact label
        chosen = replace(chosen, free_rotation_ratio=0)
    if settings.augment_rotate:
        chosen = replace(chosen, rotate90_ratio=1)
    if angles := settings.augment_free_rotate:
        rotate90_ratio = float(settings.augment_rotate)
        chosen = replace(chosen, free_rotation_ratio=1, rotation_range=angles, rotate90_ratio=rotate90_ratio)
    if settings.jitter:
        chosen = replace(chosen, short_sides=settings.jitter)
    elif defaults.jitter_ratios and spec.input.resize and not settings.augment:
        low, high = (round(ratio * spec.input.resize) for ratio in defaults.jitter_ratios)
        chosen = replace(chosen, short_sides=(low, high))
    if spec.input.bands != 3 and (settings.augment_hue or settings.augment_saturation):
        raise OdtkError(
            f"{option('augment_hue')} and {option('augment_saturation')} need 3 bands, "
            f"and these images have {spec.input.bands}"
        )
    colours = {name: getattr(settings, f"augment_{name}") for name in ("brightness", "contrast", "saturation", "hue")}
    return replace(chosen, **{name: value for name, value in colours.items() if value is not None})


def default_minutes(dataset: Dataset, spec: ModelSpec, device: torch.device, processes: int) -> float:
    """Long enough to see every pixel about DEFAULT_EPOCHS times, within limits."""
    pixels = float((dataset.sizes.prod(1) * image_scales(dataset, spec.input) ** 2).sum())
    if device.type == "cuda":
        pixels_a_second, (low, high) = GPU_PIXELS_A_SECOND * processes, GPU_MINUTES
    else:
        pixels_a_second, (low, high) = CORE_PIXELS_A_SECOND * min(usable_cores(), MAX_USEFUL_CORES), CPU_MINUTES
    minutes = DEFAULT_EPOCHS * pixels * family_of(spec).recipe.relative_cost / pixels_a_second / 60
    return round(min(max(minutes, low), high))


def _stages(
    settings: TrainingSettings, spec: ModelSpec, dataset: Dataset, on_gpu: bool, processes: int
) -> tuple[Stage, ...]:
    """Small crops teach the most for their pixels. Large ones teach long objects, and the context of whole images."""
    augmentation = _augmentation(settings, spec, dataset)
    if images_per_device := family_of(spec).recipe.images_per_device:
        crop = settings.crop and spec.input.padded(settings.crop)
        return (Stage(math.inf, crop, settings.batch or images_per_device * processes, augmentation),)

    def stage(until: float, side: float, cpu_pixels: int) -> Stage:
        crop, pixels = spec.input.padded(side), GPU_PIXELS if on_gpu else cpu_pixels
        even_shard = max(MIN_BATCH, round(pixels / crop**2 / 2) * 2)
        return Stage(until, crop, settings.batch or processes * even_shard, augmentation)

    if settings.crop:
        stages = [stage(STRONG_AUGMENTATION_END, settings.crop, CPU_PIXELS)]
    else:
        small = choose_crop(dataset, spec.input)
        # Less half a multiple, so that padding rounds it to the nearest.
        grown = max(small, min(int(small * CROP_GROWTH) - spec.input.multiple // 2, MAX_GROWN_CROP))
        stages = [] if on_gpu else [stage(CROP_GROWTH_PROGRESS, small, CPU_PIXELS)]
        stages.append(stage(STRONG_AUGMENTATION_END, grown, CPU_PIXELS_GROWN))
    final_augmentation = replace(augmentation, zoom=FINAL_ZOOM, mixing_ratio=0)
    return *stages, stages[-1]._replace(until=math.inf, augmentation=final_augmentation)


def _check_batch(stage: Stage, spec: ModelSpec, processes: int) -> None:
    if stage.batch_size < processes:
        raise OdtkError(f"{option('batch', stage.batch_size)} counts over all devices, and there are {processes}")
    side = stage.crop or spec.input.resize or min(spec.input.size)
    if stage.batch_size / processes * side**2 > MAX_PIXELS:
        raise OdtkError(
            f"{option('batch', stage.batch_size)} of this size is past the limit of {MAX_PIXELS:,} pixels "
            "a device and step"
        )


def choose_recipe(
    settings: TrainingSettings, spec: ModelSpec, dataset: Dataset, device: torch.device, processes: int
) -> Recipe:
    defaults = family_of(spec).recipe
    iters, minutes = settings.iters, settings.minutes
    milestones = settings.milestones or (() if minutes else defaults.milestones)
    if settings.gamma and not milestones:
        raise OdtkError(
            f"{option('gamma')} needs {option('milestones')}; without them the learning rate decays smoothly"
        )
    if not (iters or minutes):
        iters = defaults.iters
        minutes = None if iters else default_minutes(dataset, spec, device, processes)

    stages = _stages(settings, spec, dataset, device.type == "cuda", processes)
    _check_batch(stages[-1], spec, processes)
    return Recipe(
        iters=iters and max(1, round(iters * settings.schedule)),
        seconds=minutes and minutes * 60 * settings.schedule,
        stages=stages,
        learning_rate=settings.lr or defaults.learning_rate,
        weight_decay=defaults.weight_decay if settings.regularization_l2 is None else settings.regularization_l2,
        warmup_steps=defaults.warmup_steps if settings.warmup is None else settings.warmup,
        milestones=tuple(round(step * settings.schedule) for step in milestones),
        gamma=settings.gamma or DEFAULT_GAMMA,
        val_iters=settings.val_iters or (defaults.val_iters if iters else None),
    )
