"""Where a command picks up, given what its checkpoint has seen and what the data is now.

| Since the checkpoint was saved | The command |
|---|---|
| Nothing has changed, or training images were removed | Goes on with the schedule |
| The validation data has changed | Scores the kept weights on it first |
| There are new training labels or classes | Scores the kept weights, and starts a new schedule from them |
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from odtk.data.dataset import Dataset
from odtk.data.split import SplitRecord, digest, hold_out
from odtk.training.datasets import read_validation_data
from odtk.training.history import History
from odtk.training.model_setup import StartingModel
from odtk.training.old_split import old_digest, recover_split
from odtk.training.recipe import Recipe
from odtk.training.saving import stored_history, stored_split
from odtk.training.settings import TrainingSettings


@dataclass(frozen=True)
class Split:
    training: Dataset
    held_out: Dataset | None  # None where there are too few images to spare any
    earlier: SplitRecord  # what the model had seen before this command

    @property
    def validation(self) -> Dataset:
        return self.training if self.held_out is None else self.held_out


@dataclass(frozen=True)
class Resumption:
    history: History
    learner_state: dict[str, Any] | None = None  # without it, the optimisers start afresh
    # The step of the checkpoint's weights, if they must be scored before any others may replace them.
    unscored_iteration: int | None = None
    new_schedule_reason: str | None = None

    @property
    def is_finished(self) -> bool:
        return self.history.progress >= 1 and self.history.is_validated


def split_data(path: Path, model: StartingModel, settings: TrainingSettings) -> Split:
    given = read_validation_data(settings, model.spec)
    earlier = _earlier_split(path, model, given is None, settings.seed)
    if given is not None:
        return Split(model.dataset, given, earlier)
    return Split(*hold_out(model.dataset, settings.seed, earlier), earlier)


def _earlier_split(path: Path, model: StartingModel, holds_out: bool, seed: int) -> SplitRecord:
    if model.source is None:
        return SplitRecord()
    record, history = stored_split(model.source), stored_history(model.source)
    if not model.resumes:
        return record.for_fine_tuning(model.dataset) if record else SplitRecord()
    if record or not history:
        return record or SplitRecord()
    return recover_split(path, history, model.dataset, seed) if holds_out else SplitRecord().after(model.dataset, None)


def resume(path: Path, model: StartingModel, split: Split, recipe: Recipe) -> Resumption:
    """The schedule so far, measured against this command's budget and data."""
    validation_digest = digest(split.validation)
    fresh = History(iters=recipe.iters, budget_seconds=recipe.seconds, validation_digest=validation_digest)
    source = model.source
    if source is None or not model.resumes:
        return Resumption(fresh)
    if (history := stored_history(source)) is None:
        fresh.iteration, fresh.progress = source.iteration, source.iteration / recipe.iters if recipe.iters else 0
        return Resumption(fresh, unscored_iteration=source.iteration)

    if (history.iters, history.budget_seconds) != (recipe.iters, recipe.seconds):
        history.iters, history.budget_seconds = recipe.iters, recipe.seconds
        history.progress = history.iteration / recipe.iters if recipe.iters else history.seconds / (recipe.seconds or 1)
    if reason := _why_a_new_schedule(path, model, split, history):
        return Resumption(fresh, unscored_iteration=0, new_schedule_reason=reason)

    best, same_digests = history.best, (validation_digest, old_digest(split.validation.labels.boxes))
    validation_changed = history.validation_digest not in same_digests
    history.validation_digest = validation_digest
    if not validation_changed:
        return Resumption(history, source.training)
    history.scores, history.validation_images, history.validation_seconds = [], None, 0.0
    return Resumption(history, source.training, unscored_iteration=best.iteration if best else None)


def _why_a_new_schedule(path: Path, model: StartingModel, split: Split, history: History) -> str | None:
    assert model.source
    if model.has_new_classes:
        return "there are new classes"
    if count := split.earlier.count_new(split.training):
        return f"{count} training image(s) are new or have new labels"
    # Where the checkpoint has no record of its labels, their date is all there is to go by.
    is_finished_without_record = history.progress >= 1 and stored_split(model.source) is None
    if is_finished_without_record and split.training.labels.source.stat().st_mtime > path.stat().st_mtime:
        return "the labels are newer than the model"
    return None
