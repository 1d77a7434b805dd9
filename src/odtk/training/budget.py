"""The clock of a training run: how much of its budget is spent, and when there is time to validate."""

import logging
import math
from time import monotonic

from odtk.training.history import History
from odtk.training.recipe import Recipe

logger = logging.getLogger(__name__)

MAX_VALIDATIONS = 10
VALIDATION_TIME_RATIO = 0.1  # of the time, at most
MIN_VALIDATIONS = 3  # that time must hold, which limits how many images each scores
FIRST_VALIDATION_SECONDS = 15.0
LAST_VALIDATION_PROGRESS = 0.95  # after this, only the final one is left
MAX_START_RATIO = 0.5  # of a budget in time, which a slow download or disk may use up
CLOSING_SECONDS = 3.0  # kept back from a budget in time for the last save, the chart and leaving Python


class Budget:
    """Keeps `history.seconds`. `started` is when this command began, on the monotonic clock."""

    def __init__(self, recipe: Recipe, history: History, started: float, logs: bool = True) -> None:
        self.recipe, self.history, self.logs = recipe, history, logs
        self._origin = started - history.seconds

    def update_seconds(self) -> None:
        self.history.seconds = monotonic() - self._origin

    def progress_after_step(self) -> float:
        """From 0 to 1. A budget in time leaves room for the final validation."""
        self.update_seconds()
        history, seconds = self.history, self.recipe.seconds
        if seconds is None:
            return history.iteration / (self.recipe.iters or 1)
        if history.iteration == 1:
            self._charge_start_up(seconds)
        available = seconds - history.start_seconds - self._seconds_a_validation() - CLOSING_SECONDS
        return (history.seconds - history.start_seconds) / max(available, 1e-3)

    def _charge_start_up(self, budget_seconds: float) -> None:
        history = self.history
        history.start_seconds = min(history.seconds, MAX_START_RATIO * budget_seconds)
        if excess := history.seconds - history.start_seconds:
            if self.logs:
                logger.info(f"Starting took {history.seconds:.0f} s, so this will run {excess:.0f} s over its budget.")
            self._origin, history.seconds = self._origin + excess, history.start_seconds

    def _seconds_a_validation(self) -> float:
        return self.history.validation_seconds / max(len(self.history.scores), 1)

    def validation_is_due(self) -> bool:
        history = self.history
        if self.recipe.val_iters:
            return history.iteration % self.recipe.val_iters == 0
        steps_since = history.iteration - (history.scores[-1].iteration if history.scores else 0)
        is_spaced = steps_since / history.iteration * history.progress >= 1 / MAX_VALIDATIONS
        with_this_and_the_last = history.validation_seconds + 2 * self._seconds_a_validation()
        is_affordable = with_this_and_the_last <= VALIDATION_TIME_RATIO * history.seconds
        is_timely = history.seconds > FIRST_VALIDATION_SECONDS and history.progress < LAST_VALIDATION_PROGRESS
        return is_spaced and is_affordable and is_timely

    def validation_allowance(self) -> float:
        """The seconds that one validation may take."""
        if self.recipe.val_iters:
            return math.inf
        total = self.recipe.seconds or self.history.seconds / max(self.history.progress, 1e-3)
        return max(total * VALIDATION_TIME_RATIO / MIN_VALIDATIONS, 1)
