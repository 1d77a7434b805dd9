"""The training loop: step, report, validate and save until the budget is spent."""

import logging
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import msgspec
import torch
from rich.progress import Progress
from torch import Tensor

from odtk._utils.console import progress_bar
from odtk.data.loader import Batch
from odtk.errors import OdtkError
from odtk.models.checkpoint import Checkpoint, save_checkpoint
from odtk.models.optimize.fold import Step
from odtk.spec import ModelSpec
from odtk.training.history import History, Score, save_curves
from odtk.training.loggers import Monitors
from odtk.training.recipe import Recipe
from odtk.training.step import Learner
from odtk.training.threads import Threads
from odtk.training.validation import Validator

logger = logging.getLogger(__name__)

VALIDATIONS = 10  # at most
VALIDATION_SHARE = 0.1  # of the time, at most
SAVE_SECONDS = 30.0
REPORT_SECONDS = 1.0
CLOSING_SECONDS = 3.0  # kept back from a time budget for the last save, the chart and leaving Python


class Diverged(OdtkError):
    """The latest weights are not worth saving."""


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into an event, so that the loop stops between steps. A second one acts at once."""
    requested = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def request(number: int, _: object) -> None:
        requested.set()
        signal.signal(number, before[number])

    before = {int(number): signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@dataclass
class Loop:
    path: Path
    spec: ModelSpec
    steps: list[Step] | None
    recipe: Recipe
    learner: Learner
    validator: Validator
    monitors: Monitors
    history: History
    best_weights: dict[str, Tensor] | None  # those of `history.best`
    origin: float  # the clock's time less the seconds spent

    def run(self, batches: Iterator[Batch]) -> None:
        self.save()  # a path that cannot be written shows now
        world = self.learner.world
        # The number of threads changes rounding, and a run of so many steps must be repeatable.
        threads = Threads(adapt=self.recipe.seconds is not None and world.device.type == "cpu" and world.size == 1)
        try:
            with _stop_requests() as stop, progress_bar(shown=world.is_main_process) as bar, closing(threads):
                self._steps(batches, threads, stop, bar)
        except Diverged:
            raise
        except OdtkError:  # such as a broken image or a lost worker: the steps so far are good
            self.save()
            raise

    def _steps(self, batches: Iterator[Batch], threads: Threads, stop: threading.Event, bar: Progress) -> None:
        history, recipe, learner = self.history, self.recipe, self.learner
        task = bar.add_task("starting", total=1)
        losses: list[Tensor] = []
        reported = saved = monotonic()
        while history.progress < 1:
            rate, batch = recipe.rate(history.iteration, history.progress), next(batches)
            with threads.step():
                losses.append(learner.step(batch, rate, history.iteration))
            history.iteration += 1
            now = monotonic()
            history.seconds = now - self.origin
            history.progress, due, stopping = learner.world.all_reduce_max(
                self._progress(), self._validation_due(), stop.is_set()
            )
            validating = (due or history.progress >= 1) and not stopping
            if validating or stopping or now - reported > REPORT_SECONDS:
                bar.update(task, completed=history.progress, description=self._report(losses, now - reported))
                if validating:
                    self.validate()
                if validating or stopping or now - saved > SAVE_SECONDS:
                    self.save()
                    saved = monotonic()
                losses, reported = [], monotonic()
            if stopping:
                self._say(f"Stopped at step {history.iteration}. The same command resumes from {self.path}.")
                raise KeyboardInterrupt

    def _say(self, message: str) -> None:
        if self.learner.world.is_main_process:
            logger.info(message)

    def _one_validation(self) -> float:
        return self.history.validation_seconds / max(len(self.history.scores), 1)

    def _progress(self) -> float:
        if self.recipe.seconds is None:
            return self.history.iteration / (self.recipe.iters or 1)
        history = self.history
        if history.iteration == 1:
            # A slow download or disk must not leave an untrained model, so start-up costs at most half the budget.
            history.start_seconds = min(history.seconds, self.recipe.seconds / 2)
            if excess := history.seconds - history.start_seconds:
                self._say(f"Starting took {history.seconds:.0f} s, so this will run {excess:.0f} s over its budget.")
                self.origin, history.seconds = self.origin + excess, history.start_seconds
        available = self.recipe.seconds - history.start_seconds - self._one_validation() - CLOSING_SECONDS
        return (history.seconds - history.start_seconds) / max(available, 1e-3)

    def _validation_due(self) -> bool:
        history = self.history
        if self.recipe.val_iters:
            return history.iteration % self.recipe.val_iters == 0
        last = history.scores[-1].iteration if history.scores else 0
        spaced = (history.iteration - last) / history.iteration * history.progress >= 1 / VALIDATIONS
        # Two more must fit: this one and the last.
        affordable = history.validation_seconds + 2 * self._one_validation() <= VALIDATION_SHARE * history.seconds
        return spaced and affordable and history.seconds > 15 and history.progress < 0.95

    def _report(self, losses: list[Tensor], seconds: float) -> str:
        history = self.history
        classes, boxes = torch.stack(losses).mean(0).tolist()
        if not math.isfinite(classes + boxes):
            raise self._diverged()
        if len(history.losses) >= 2000:
            del history.losses[::2]
        history.losses.append((history.iteration, classes, boxes))
        rate = self.recipe.rate(history.iteration, history.progress)
        speed = len(losses) * self.recipe.stage(history.progress).batch / seconds
        figures = {"focal_loss": classes, "box_loss": boxes, "learning_rate": rate, "im_s": speed}
        self.monitors.record(history.iteration, figures)
        return f"step {history.iteration}, loss {classes + boxes:.3f}, {speed:.0f} samples/s"

    def _diverged(self) -> Diverged:
        return Diverged(
            f"the loss is no longer finite at step {self.history.iteration}. {self.path} keeps the last good weights; "
            "resume with a lower --lr, or with --full-precision"
        )

    def _finite_weights(self) -> dict[str, Tensor]:
        weights = self.learner.weights()
        if not all(each.isfinite().all() for each in weights.values()):
            raise self._diverged()
        return weights

    def validate(self) -> None:
        history, started, weights = self.history, monotonic(), self._finite_weights()
        allowed = (self.recipe.seconds or history.seconds / max(history.progress, 1e-3)) * VALIDATION_SHARE / 3
        found = self.validator(
            Checkpoint(self.spec, weights, self.steps), math.inf if self.recipe.val_iters else max(allowed, 1)
        )
        score = Score(history.iteration, found.ap, found.ap50, found.best_threshold, self.validator.objects)
        history.scores.append(score)
        history.validation_images = self.validator.count
        history.validation_seconds += monotonic() - started
        if history.best is score:
            self.best_weights = weights
        self.monitors.record(
            history.iteration, {"Validation_Precision/mAP": found.ap, "Validation_Precision/mAP@0.50IoU": found.ap50}
        )
        self._say(
            f"{min(history.progress, 1):4.0%}  step {history.iteration}, loss {sum(history.losses[-1][1:]):.3f}; "
            f"on {self.validator.count} images AP50 {found.ap50:.3f}, AP {found.ap:.3f}"
            f"{' (kept)' if history.best is score else ''}"
        )

    def save(self) -> None:
        if not self.learner.world.is_main_process:
            return
        history, best, latest = self.history, self.history.best, self._finite_weights()
        history.seconds = monotonic() - self.origin
        spec = msgspec.structs.replace(self.spec, score_threshold=best.threshold) if best and best.ap50 else self.spec
        training = {**self.learner.state_dict(), "history": msgspec.json.encode(history).decode()}
        save_checkpoint(Checkpoint(spec, self.best_weights or latest, self.steps, training), self.path)

    def save_curves(self) -> None:
        if self.learner.world.is_main_process and self.history.losses:
            save_curves(self.history, self.path.with_suffix(".curves.png"))
