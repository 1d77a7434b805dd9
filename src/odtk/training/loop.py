"""The training loop: step, report, validate and save until the budget is spent."""

import logging
import math
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from time import monotonic

import torch
from torch import Tensor

from odtk._utils.console import progress_bar
from odtk._utils.interrupt import stop_requests
from odtk.data.batch import Batch
from odtk.data.loader import Loader
from odtk.errors import OdtkError, option
from odtk.training.budget import Budget
from odtk.training.history import History
from odtk.training.loggers import MetricLoggers
from odtk.training.recipe import Recipe
from odtk.training.saving import CheckpointWriter, Weights
from odtk.training.step import Learner
from odtk.training.threads import ThreadTuner
from odtk.training.validation import Validator

logger = logging.getLogger(__name__)

REPORT_SECONDS = 1.0
SAVE_SECONDS = 30.0
MAX_NONFINITE_STEPS = 50  # in a row. Lowering the loss scale would have helped by then


class Diverged(OdtkError):
    """The latest weights are not worth saving."""


@dataclass
class TrainingLoop:
    recipe: Recipe
    history: History
    budget: Budget
    loader: Loader
    learner: Learner
    validator: Validator
    writer: CheckpointWriter
    metric_loggers: MetricLoggers
    best_weights: Weights | None = None  # those of `history.best`

    def __post_init__(self) -> None:
        self.world = self.learner.world
        self._first_iteration = self.history.iteration
        self._nonfinite_in_a_row = 0

    def run(self) -> None:
        if not self.writer.path.exists():
            self.save()  # a path that cannot be written shows now
        try:
            self._train()
            if not self.history.is_validated:
                self._validate()
        except OdtkError as error:  # such as a broken image or a lost worker, which leave the steps so far good
            if self._has_stepped and not isinstance(error, Diverged):
                self.save()
            raise
        if self._has_stepped or not self.writer.keep_original:
            self.save()
        if count := self.history.nonfinite_steps:
            self._log(f"{count} of {self.history.iteration} steps had a gradient that was not finite, and was dropped.")

    def _train(self) -> None:
        history, recipe, world = self.history, self.recipe, self.world
        # The number of threads changes rounding, and a run of so many steps must be repeatable.
        tunes_threads = recipe.seconds is not None and world.device.type == "cpu" and world.size == 1
        with (
            closing(self._batches()) as batches,
            closing(ThreadTuner(adapt=tunes_threads)) as threads,
            stop_requests() as stop,
            progress_bar(shown=world.is_main_process) as bar,
        ):
            task = bar.add_task("starting", total=1)
            losses: list[Tensor] = []
            reported = saved = monotonic()
            while history.progress < 1:
                batch = next(batches)
                learning_rate = recipe.learning_rate_at(history.iteration, history.progress)
                with threads.step():
                    losses.append(self.learner.step(batch, learning_rate, history.iteration))
                history.iteration += 1

                # All processes must take the same branches, whatever their own clocks and signals say.
                history.progress, validation_is_due, stopping = world.all_reduce_max(
                    self.budget.progress_after_step(), self.budget.validation_is_due(), stop.is_set()
                )
                finished = history.progress >= 1
                if not (validation_is_due or stopping or finished or monotonic() - reported > REPORT_SECONDS):
                    continue
                bar.update(task, completed=history.progress, description=self._report(losses, monotonic() - reported))
                if stopping:
                    self.save()
                    self._log(f"Stopped at step {history.iteration}. The same command resumes from {self.writer.path}.")
                    raise KeyboardInterrupt
                if validation_is_due or finished:
                    self._validate()
                if not finished and (validation_is_due or monotonic() - saved > SAVE_SECONDS):
                    self.save()
                    saved = monotonic()
                losses, reported = [], monotonic()

    def _batches(self) -> Generator[Batch, None, None]:
        """Batches for whichever stage the history has reached."""
        history = self.history
        while True:
            stage = self.recipe.stage_index(history.progress)
            with closing(self.loader.batches(stage, history.iteration)) as batches:
                while self.recipe.stage_index(history.progress) == stage:
                    yield next(batches)

    def _report(self, losses: list[Tensor], seconds: float) -> str:
        """Record the steps since the last report, and describe them. This is where the loop waits for the device."""
        history = self.history
        class_loss, box_loss = torch.stack(losses).mean(0).tolist()
        if not math.isfinite(class_loss + box_loss):
            raise self._diverged("the loss is")
        nonfinite = self.learner.take_nonfinite_steps()
        history.nonfinite_steps += nonfinite
        self._nonfinite_in_a_row = self._nonfinite_in_a_row + nonfinite if nonfinite == len(losses) else 0
        if self._nonfinite_in_a_row >= MAX_NONFINITE_STEPS:
            raise self._diverged("the gradients are")
        history.add_loss(class_loss, box_loss)

        batch_size = self.recipe.stages[self.recipe.stage_index(history.progress)].batch_size
        speed = len(losses) * batch_size / max(seconds, 1e-6)
        learning_rate = self.recipe.learning_rate_at(history.iteration, history.progress)
        self.metric_loggers.record(
            history.iteration,
            {"focal_loss": class_loss, "box_loss": box_loss, "learning_rate": learning_rate, "im_s": speed},
        )
        return f"step {history.iteration}, loss {class_loss + box_loss:.3f}, {speed:.0f} samples/s"

    def score_earlier_weights(self, weights: Weights, iteration: int) -> None:
        """Score what the checkpoint held before this command, so that only weights as good can replace it."""
        self._log(f"The weights that {self.writer.path} holds: {self._score(weights, iteration)}")

    def _validate(self) -> None:
        history = self.history
        self.learner.synchronise_statistics()  # every process scores a part of the images, and one saves
        summary = self._score(self._finite_weights(), history.iteration)
        loss = f", loss {sum(history.losses[-1][1:]):.3f}" if history.losses else ""
        kept = "kept" if history.best is history.scores[-1] else "earlier weights are better, and stay"
        self._log(f"{min(history.progress, 1):4.0%}  step {history.iteration}{loss}; {summary} ({kept})")

    def _score(self, weights: Weights, iteration: int) -> str:
        history, started = self.history, monotonic()
        self.budget.update_seconds()
        score = self.validator.score(self.writer.checkpoint(weights), iteration, self.budget.validation_allowance())
        history.scores.append(score)
        history.validation_images = self.validator.image_count
        history.validation_seconds += monotonic() - started
        if history.best is score:
            self.best_weights = weights
        figures = {"Validation_Precision/mAP": score.ap, "Validation_Precision/mAP@0.50IoU": score.ap50}
        self.metric_loggers.record(iteration, figures)
        return f"on {self.validator.image_count} images AP50 {score.ap50:.3f}, AP {score.ap:.3f}"

    def save(self) -> None:
        if self.world.is_main_process:
            latest = self._finite_weights()
            self.budget.update_seconds()
            self.writer.save(self.best_weights or latest, self.history, self.learner.state_dict())

    def save_curves(self) -> None:
        if self.world.is_main_process and self._has_stepped and self.history.losses:
            self.writer.save_curves(self.history)

    @property
    def _has_stepped(self) -> bool:
        return self.history.iteration > self._first_iteration

    def _finite_weights(self) -> Weights:
        weights = self.learner.inference_weights()
        if not all(each.isfinite().all() for each in weights.values()):
            raise self._diverged("the weights are")
        return weights

    def _diverged(self, what: str) -> Diverged:
        return Diverged(
            f"{what} no longer finite at step {self.history.iteration}. {self.writer.path} keeps the last good "
            f"weights; resume with a lower {option('lr')}, or with {option('full_precision', True)}"
        )

    def _log(self, message: str) -> None:
        if self.world.is_main_process:
            logger.info(message)
