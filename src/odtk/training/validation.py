"""Scoring weights during training."""

from dataclasses import replace
from time import monotonic

import numpy as np

from odtk._utils.distributed import World
from odtk.data.dataset import Dataset
from odtk.detections import LabelSet
from odtk.inference import Detector
from odtk.inference.runtimes.torch import TorchRuntime
from odtk.metrics import AveragePrecision, average_precision
from odtk.models.checkpoint import Checkpoint
from odtk.spec import FALLBACK_THRESHOLD, SCORING_THRESHOLD

# Compiling a kernel can use up a short allowance. That must not leave a whole run with a handful of images.
FEW_IMAGES, GRACE_SECONDS = 32, 10.0


class Validator:
    """Scores on the first `count` images of a fixed shuffle, shared among the processes."""

    def __init__(self, dataset: Dataset, world: World, full_precision: bool, count: int | None) -> None:
        self.dataset, self.world, self.full_precision, self.count = dataset, world, full_precision, count
        self.order = np.random.default_rng(0).permutation(len(dataset))
        for index in self.order[:2000]:  # a fault should show before training, not after it
            dataset.check(index)

    def __call__(self, checkpoint: Checkpoint, seconds: float) -> AveragePrecision:
        """The first call stops after `seconds`, and so fixes how many images every call uses."""
        world = self.world
        detector = Detector(TorchRuntime(checkpoint, world.device, self.full_precision), SCORING_THRESHOLD)
        deadline, mine, indices = None, [], self.order[: self.count][world.rank :: world.size]
        for pair in zip(indices, detector.stream(self.dataset.paths[index] for index in indices), strict=True):
            mine.append(pair)
            deadline = deadline or monotonic() + seconds  # the first image pays for loading kernels
            if self.count is None and monotonic() > deadline + GRACE_SECONDS * (len(mine) < FEW_IMAGES):
                break
        found = dict(pair for share in world.gather(mine) for pair in share)
        self.count = next((n for n, index in enumerate(self.order) if index not in found), len(self.order))
        truth = self.dataset.labels.subset(self.order[: self.count])
        self.objects = len(truth)
        detections = [found[index] for index in self.order[: self.count]]
        joined = LabelSet.from_detections(truth.images, truth.categories, detections)
        result = average_precision(truth, joined)
        # That threshold is the last good detection's score. In new images, the middle of the gap below it is safer,
        # and where few objects chose it, one nearer the usual.
        assert joined.scores is not None
        below = joined.scores[joined.scores < result.best_threshold].max(initial=detector.score_threshold)
        middle, trust = float(result.best_threshold + below) / 2, len(truth) / (len(truth) + 200)
        return replace(result, best_threshold=trust * middle + (1 - trust) * FALLBACK_THRESHOLD)
