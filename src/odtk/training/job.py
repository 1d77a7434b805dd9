"""Setting a training run up, from the settings and any checkpoint, and clearing up after it."""

import hashlib
import logging
import shutil
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from time import monotonic

import msgspec
import torch

from odtk._utils.atomic import check_replaceable, claimed
from odtk._utils.cpu import usable_cores
from odtk._utils.distributed import World, run_everywhere
from odtk.data.cache import ImageStore
from odtk.data.dali import check_dali, dali_batches
from odtk.data.dataset import Dataset
from odtk.data.loader import Batch, Share, load_batches
from odtk.data.sampler import Sampler
from odtk.errors import OdtkError
from odtk.models.checkpoint import Checkpoint
from odtk.models.network import Network
from odtk.models.optimize.fold import list_steps
from odtk.spec import ModelSpec
from odtk.training.history import History
from odtk.training.loggers import Monitors
from odtk.training.loop import Loop
from odtk.training.model_setup import starting_point
from odtk.training.recipe import Recipe, choose_recipe
from odtk.training.settings import TrainingResult, TrainingSettings
from odtk.training.splits import read_training, split
from odtk.training.step import Learner
from odtk.training.validation import Validator

logger = logging.getLogger(__name__)

LOCK_SECONDS = 6  # a killed job's loaders hold its lock for the 5 seconds that they take to notice


def run_job(path: Path, settings: TrainingSettings, started: float) -> TrainingResult:
    return run_everywhere(partial(_train, path, settings, started), settings.device)


def _history(resumed: Checkpoint | None, recipe: Recipe, held: Dataset) -> History:
    """The run so far, measured against this command's budget and data."""
    history = History(iteration=resumed.iteration if resumed else 0)
    if resumed and resumed.training:
        history = msgspec.json.decode(resumed.training["history"], type=History)
    digest = hashlib.sha256(held.labels.boxes.tobytes()).hexdigest()[:16]
    if history.data != digest:
        history.scores, history.validation_images, history.validation_seconds = [], None, 0.0
    if (history.iters, history.budget_seconds) != (recipe.iters, recipe.seconds):
        history.progress = (
            history.seconds / recipe.seconds if recipe.seconds else history.iteration / (recipe.iters or 1)
        )
    history.data, history.iters, history.budget_seconds = digest, recipe.iters, recipe.seconds
    return history


def _describe(spec: ModelSpec, recipe: Recipe, training: Dataset, held: Dataset, learner: Learner, chosen: bool) -> str:
    kind = "rotated boxes with a heading" if spec.heading else "rotated boxes" if spec.rotated else "upright boxes"
    scale = f"short side {spec.input.resize}" if spec.input.resize else f"scale {spec.input.scale:g}"
    budget = f"{recipe.seconds / 60:g} minutes" if recipe.seconds else f"{recipe.iters} steps"
    crops, batches = (" then ".join(dict.fromkeys(str(stage[n]) for stage in recipe.stages)) for n in (1, 2))
    samples = f"crops of {crops} px" if recipe.stages[0].crop else "whole images"
    augmentation = recipe.stages[0].augmentation
    turns = "turned" if augmentation.quarter_turns or augmentation.free_turns else "kept level"
    validation = "too few to hold any out, so they validate too" if held is training else f"{len(held)} to validate on"
    devices = f"{learner.world.size} x {learner.world.device.type}" if learner.world.size > 1 else learner.world.device
    why = " (the default for this model, data and device; set it with --minutes or --iters)" if chosen else ""
    return (
        f"Model: {spec.arch} on {' and '.join(spec.backbones)}, {kind}, {len(spec.categories)} class(es)\n"
        f"Data: {len(training)} images with {training.counted.sum()} objects; {validation}\n"
        f"Input: {scale}, {samples}, {turns}, {batches} a step\n"
        f"Budget: {budget} on {devices} in {str(learner.dtype).removeprefix('torch.')}{why}"
    )


def _batches(
    store: ImageStore, spec: ModelSpec, recipe: Recipe, history: History, world: World, settings: TrainingSettings
) -> Generator[Batch, None, None]:
    """Batches for whichever stage `history` has reached."""
    on_gpu, cores = world.device.type == "cuda", usable_cores() // world.local_size
    workers = min(max(cores - 2, 1), 12) if on_gpu else cores // 6
    while True:
        stage = recipe.stage(history.progress)
        sampler = Sampler(store.dataset, spec, stage.augmentation, stage.crop, settings.seed)
        share = Share(stage.batch, world.rank, world.size)
        if settings.with_dali:
            batches = dali_batches(sampler, store.dataset, share, history.iteration, world.device)
        else:
            batches = load_batches(sampler, store, share, history.iteration, workers, pin=on_gpu)
        with closing(batches):
            while history.progress < stage.until:
                yield next(batches)


@contextmanager
def _reserved(path: Path, spill: Path) -> Iterator[None]:
    """Hold the checkpoint's name, and leave no decoded images behind, this job's or a killed one's."""
    with claimed(path, wait=LOCK_SECONDS):
        shutil.rmtree(spill, ignore_errors=True)
        try:
            yield
        finally:
            shutil.rmtree(spill, ignore_errors=True)


def _train(path: Path, settings: TrainingSettings, started: float, world: World) -> TrainingResult:
    check_replaceable(path)
    spill = path.with_name(f".{path.name}.images")
    with ExitStack() as stack:
        if world.is_main_process:
            stack.enter_context(_reserved(path, spill))
        dataset = read_training(settings)
        resumes = path.exists() and not settings.override
        if len(set(world.gather(resumes))) > 1:
            raise OdtkError(f"{path}: only some machines have this file; put it on a folder that all of them share")
        start = starting_point(settings, dataset, path if resumes else None)
        spec, resumed = start.spec, start.resumed
        training, held = split(dataset, spec, settings)
        recipe = choose_recipe(settings, spec, training, world.device, world.size)
        history = _history(resumed, recipe, held)
        if history.progress >= 1 and history.best:
            if world.is_main_process:
                logger.info(
                    f"{path} has had its whole budget. Give a larger one to go on, or --override to start afresh."
                )
            return TrainingResult(path, history.iteration, history.seconds, history.best.ap, history.best.ap50)
        history.progress = min(history.progress, 0.999)

        torch.manual_seed(settings.seed)
        body = start.body(settings.backbone_weights)
        steps = list_steps(body)
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=not settings.full_precision))
        learner = Learner(Network(spec, body), recipe, world, settings.full_precision)
        if resumed and resumed.training:
            learner.load_state_dict(resumed.training)

        validator = Validator(held, world, settings.full_precision, history.validation_images)
        store = ImageStore(training, spec.input, spill)
        if settings.with_dali:
            check_dali(spec.input)
        else:
            store.preload()
        batches = stack.enter_context(closing(_batches(store, spec, recipe, history, world, settings)))
        if world.is_main_process:
            logger.info(
                _describe(spec, recipe, training, held, learner, chosen=not (settings.minutes or settings.iters))
            )
            if resumed:
                logger.info(f"Resuming {path} at step {history.iteration}.")
        monitors = Monitors(settings.logdir, settings.post_metrics) if world.is_main_process else Monitors(None, None)
        stack.enter_context(closing(monitors))
        best_weights = resumed.weights if resumed and history.best else None
        loop = Loop(
            path, spec, steps, recipe, learner, validator, monitors, history, best_weights, started - history.seconds
        )
        stack.callback(loop.save_curves)
        loop.run(batches)
    assert history.best
    return TrainingResult(path, history.iteration, monotonic() - loop.origin, history.best.ap, history.best.ap50)
