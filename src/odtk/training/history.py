"""The record of a training schedule, which its checkpoint stores. A new field needs a default, for older files."""

import msgspec

# Two validations of equally good weights differ by about this, over the root of the number of objects.
SCORE_NOISE, MIN_OBJECTS = 0.2, 25
MAX_LOSS_POINTS = 2000


class Score(msgspec.Struct, frozen=True):
    """The result of one validation."""

    iteration: int
    ap: float
    ap50: float
    threshold: float  # the score threshold that suits these weights
    objects: int  # in the validation images

    @property
    def fitness(self) -> float:
        return self.ap + self.ap50

    @property
    def noise(self) -> float:
        return SCORE_NOISE / max(self.objects, MIN_OBJECTS) ** 0.5


class History(msgspec.Struct):
    iteration: int = 0
    seconds: float = 0.0  # spent so far, over all the commands that resumed this schedule
    start_seconds: float = 0.0  # those of them up to the end of the first step
    validation_seconds: float = 0.0
    validation_images: int | None = None
    progress: float = 0.0  # from 0 to 1
    iters: int | None = None  # the budget, as in `Recipe`
    budget_seconds: float | None = None
    # Of the validation data, since scores on other data cannot be compared.
    validation_digest: str = msgspec.field(default="", name="data")
    losses: list[tuple[int, float, float]] = []  # step, class loss, box loss
    scores: list[Score] = []
    nonfinite_steps: int = 0  # whose gradient was not finite, and was not applied

    @property
    def best(self) -> Score | None:
        """The latest score within noise of the highest. On few objects, a lucky early score would otherwise win."""
        highest = max((score.fitness for score in self.scores), default=0)
        return next((score for score in reversed(self.scores) if score.fitness >= highest - score.noise), None)

    @property
    def is_validated(self) -> bool:
        """Whether the weights of the latest step have been scored."""
        return bool(self.scores) and self.scores[-1].iteration == self.iteration

    def add_loss(self, class_loss: float, box_loss: float) -> None:
        if len(self.losses) >= MAX_LOSS_POINTS:
            del self.losses[::2]
        self.losses.append((self.iteration, class_loss, box_loss))
