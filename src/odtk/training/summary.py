"""What training tells the user about its choices, before the first step."""

from collections.abc import Iterable

from odtk.errors import option
from odtk.spec import ModelSpec
from odtk.training.recipe import Recipe
from odtk.training.resume import Split
from odtk.training.settings import TrainingSettings
from odtk.training.step import Learner


def _in_turn(values: Iterable[object]) -> str:
    return " then ".join(dict.fromkeys(map(str, values)))


def describe_run(spec: ModelSpec, recipe: Recipe, split: Split, learner: Learner, settings: TrainingSettings) -> str:
    boxes = (
        "rotated boxes with a heading" if spec.heading else "rotated boxes" if spec.rotated else "axis-aligned boxes"
    )
    model = f"{spec.arch} on {' and '.join(spec.backbones)}, {boxes}, {len(spec.categories)} class(es)"

    validation = "none can be held out, so validation is on these too, and its scores are too high"
    if split.held_out is not None:
        validation = f"{len(split.held_out)} to validate on"
    data = f"{len(split.training)} images with {split.training.counted.sum()} objects; {validation}"

    first = recipe.stages[0]
    scale = f"short side {spec.input.resize}" if spec.input.resize else f"scale {spec.input.scale:g}"
    samples = f"crops of {_in_turn(stage.crop for stage in recipe.stages)} px" if first.crop else "whole images"
    rotation = "with rotation" if first.augmentation.rotates else "no rotation"
    inputs = f"{scale}, {samples}, {rotation}, batch size {_in_turn(stage.batch_size for stage in recipe.stages)}"

    world, precision = learner.world, str(learner.dtype).removeprefix("torch.")
    length = f"{recipe.seconds / 60:g} minutes" if recipe.seconds else f"{recipe.iters} steps"
    devices = f"{world.size} x {world.device.type}" if world.size > 1 else world.device
    budget = f"{length} on {devices} in {precision}"
    if not (settings.minutes or settings.iters):
        budget += (
            f" (the default for this model, data and device; set it with {option('minutes')} or {option('iters')})"
        )
    return f"Model: {model}\nData: {data}\nInput: {inputs}\nBudget: {budget}"
