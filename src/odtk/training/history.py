"""The record of a training run, which its checkpoint stores, and the chart of it."""

from pathlib import Path

import msgspec

from odtk._utils.atomic import replacing


class Score(msgspec.Struct, frozen=True):
    iteration: int
    ap: float
    ap50: float
    threshold: float
    objects: int  # in the validation images

    @property
    def merit(self) -> float:
        return self.ap + self.ap50


class History(msgspec.Struct):
    iteration: int = 0
    seconds: float = 0.0  # spent so far, over all the commands that resumed this run
    start_seconds: float = 0.0  # those of them up to the end of the first step
    validation_seconds: float = 0.0
    validation_images: int | None = None
    progress: float = 0.0
    iters: int | None = None  # the budget, as in `Recipe`
    budget_seconds: float | None = None
    data: str = ""  # a digest of the labels, since scores on other data cannot be compared
    losses: list[tuple[int, float, float]] = []  # step, class loss, box loss
    scores: list[Score] = []

    @property
    def best(self) -> Score | None:
        """The latest score within chance of the highest. On few objects, a lucky early score would else win."""
        top = max((score.merit for score in self.scores), default=0)
        return next((s for s in reversed(self.scores) if s.merit >= top - 0.2 / max(s.objects, 25) ** 0.5), None)


def save_curves(history: History, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    loss, quality = figure.subplots(1, 2, sharex=True)
    for column, name in enumerate(("class", "box"), 1):
        loss.plot([row[0] for row in history.losses], [row[column] for row in history.losses], label=name)
    steps = [score.iteration for score in history.scores]
    quality.plot(steps, [score.ap50 for score in history.scores], "o-", label="AP50")
    quality.plot(steps, [score.ap for score in history.scores], "o-", label="AP")
    loss.set(title="Training loss", xlabel="step", ylim=(0, None))
    quality.set(title="Validation", xlabel="step", ylim=(0, 1))
    for axes in (loss, quality):
        axes.grid(alpha=0.3)
        axes.legend()
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=100)
