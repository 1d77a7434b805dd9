"""Setting a training run up, from the settings and any checkpoint, and clearing up after it."""

import logging
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import torch
from msgspec.structs import replace

from odtk._utils.atomic import check_replaceable, claimed
from odtk._utils.cpu import usable_cores
from odtk._utils.distributed import World, run_everywhere
from odtk.data.batch import BatchMaker
from odtk.data.cache import ImageCache
from odtk.data.dali import DaliLoader
from odtk.data.dataset import Dataset
from odtk.data.loader import Loader, open_loader
from odtk.data.round_classes import find_round_classes
from odtk.data.sampler import Sampler
from odtk.errors import OdtkError, option
from odtk.models.family import family_of
from odtk.models.network import Network
from odtk.models.optimize.fold import fold_layers
from odtk.spec import ModelSpec
from odtk.training.budget import Budget
from odtk.training.datasets import read_training_data
from odtk.training.history import History
from odtk.training.loggers import MetricLoggers
from odtk.training.loop import TrainingLoop
from odtk.training.model_setup import fit_sizes, starting_model
from odtk.training.recipe import Recipe, choose_recipe
from odtk.training.resume import resume, split_data
from odtk.training.saving import CheckpointWriter
from odtk.training.settings import TrainingResult, TrainingSettings
from odtk.training.step import Learner
from odtk.training.summary import describe_run
from odtk.training.validation import Validator

logger = logging.getLogger(__name__)

MAX_WORKERS = 12  # that draw batches for one GPU
RESERVED_CORES = 2  # of a GPU's part of the cores, for the loop itself
CORES_A_WORKER = 6  # when training on the CPU


def run_job(path: Path, settings: TrainingSettings, started: float) -> TrainingResult:
    return run_everywhere(partial(train_in_process, path, settings, started), settings.device)


def train_in_process(path: Path, settings: TrainingSettings, started: float, world: World) -> TrainingResult:
    """One process's part of the job. Every process makes the same choices, and only the main one writes."""
    check_replaceable(path)
    with ExitStack() as stack:
        if world.is_main_process:
            stack.enter_context(claimed(path))

        # Decide what to train, on what, and for how long.
        dataset = read_training_data(settings)
        model = starting_model(settings, dataset, path if _resumes(path, settings, world) else None)
        split = split_data(path, model, settings)
        recipe = choose_recipe(settings, model.spec, split.training, world.device, world.size)
        resumed = resume(path, model, split, recipe)
        spec, history = model.spec, resumed.history
        if resumed.is_finished:
            if world.is_main_process:
                logger.info(
                    f"{path} has already finished training on these labels. Give a larger budget to go on, or "
                    f"{option('override', True)} to start afresh."
                )
            return _result(path, history)
        if resumed.new_schedule_reason:
            spec = replace(spec, input=fit_sizes(spec.input, family_of(spec), model.dataset))

        # Build the parts.
        validator = Validator(split.validation, world, settings.full_precision, history.validation_images)
        spill_folder = stack.enter_context(_spill_folder(path, world))
        loader = stack.enter_context(closing(_open_loader(split.training, spec, recipe, settings, world, spill_folder)))
        torch.manual_seed(settings.seed)
        body = model.build_body(settings.backbone_weights)
        is_foreign_file = model.resumes and model.source is not None and model.source.training is None
        record = split.earlier.after(split.training, split.held_out)
        writer = CheckpointWriter(path, spec, fold_layers(body), record, keep_original=is_foreign_file)
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=not settings.full_precision))
        learner = Learner(Network(spec, body), recipe, world, settings.full_precision)
        metric_loggers = (
            MetricLoggers(settings.logdir, settings.post_metrics) if world.is_main_process else MetricLoggers()
        )
        stack.enter_context(closing(metric_loggers))
        budget = Budget(recipe, history, started, logs=world.is_main_process)
        loop = TrainingLoop(recipe, history, budget, loader, learner, validator, writer, metric_loggers)
        if world.is_main_process:
            logger.info(describe_run(spec, recipe, split, learner, settings))

        # Pick up where the checkpoint left off.
        if model.resumes and model.source:
            if world.is_main_process and resumed.new_schedule_reason:
                logger.info(f"Training {path} for a whole new schedule, since {resumed.new_schedule_reason}.")
            elif world.is_main_process:
                logger.info(f"Resuming {path} at step {history.iteration}.")
            stored_weights = learner.inference_weights() if model.has_new_classes else model.source.weights
            if resumed.unscored_iteration is not None:
                loop.score_earlier_weights(stored_weights, resumed.unscored_iteration)
            elif history.best:
                loop.best_weights = stored_weights
        if resumed.learner_state:
            learner.load_state_dict(resumed.learner_state)

        stack.callback(loop.save_curves)
        loop.run()
    budget.update_seconds()
    return _result(path, history)


def _resumes(path: Path, settings: TrainingSettings, world: World) -> bool:
    answers = world.gather(path.exists() and not settings.override)
    if len(set(answers)) > 1:
        raise OdtkError(f"{path}: only some machines have this file; put it on a folder that all of them share")
    return answers[0]


def _result(path: Path, history: History) -> TrainingResult:
    assert history.best
    return TrainingResult(path, history.iteration, history.seconds, history.best.ap, history.best.ap50)


@contextmanager
def _spill_folder(path: Path, world: World) -> Iterator[Path]:
    """A new name beside the checkpoint, for decoded images, of the form that `claimed` clears after a killed job."""
    path = path.resolve()
    folder = path.with_name(world.gather(f".{path.name}.{uuid.uuid4().hex[:8]}.part-images")[0])
    try:
        yield folder
    finally:
        if world.is_main_process:
            shutil.rmtree(folder, ignore_errors=True)


def _open_loader(
    dataset: Dataset, spec: ModelSpec, recipe: Recipe, settings: TrainingSettings, world: World, spill_folder: Path
) -> Loader:
    cache = ImageCache(dataset, spec.input, spill_folder)
    if not settings.with_dali:
        cache.preload()
    rotates_freely = any(stage.augmentation.free_rotation_ratio for stage in recipe.stages)
    round_classes = find_round_classes(cache) if rotates_freely and spec.rotated and not spec.heading else None
    makers = []
    for stage in recipe.stages:
        sampler = Sampler(dataset, spec, stage.augmentation, stage.crop, settings.seed, round_classes)
        makers.append(BatchMaker(sampler, stage.batch_size, world.rank, world.size))
    if settings.with_dali:
        return DaliLoader(makers, dataset, world.device)
    return open_loader(makers, cache, _worker_count(world), world.device)


def _worker_count(world: World) -> int:
    cores = usable_cores() // world.local_size
    if world.device.type == "cpu":
        return cores // CORES_A_WORKER
    return min(max(cores - RESERVED_CORES, 1), MAX_WORKERS)
