"""Scoring weights during training."""

import math
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from odtk._utils.distributed import World
from odtk.data.dataset import Dataset
from odtk.detections import Detections
from odtk.inference import Detector
from odtk.inference.runtimes.torch import TorchRuntime
from odtk.labels import LabelSet
from odtk.metrics import average_precision
from odtk.models.checkpoint import Checkpoint
from odtk.models.coder import HeadOutputs
from odtk.spec import FALLBACK_THRESHOLD, SCORING_THRESHOLD
from odtk.training.history import Score

CHECKED_IMAGES = 2000  # whose sizes are compared with their labels before training
# Compiling a kernel can use up a short allowance. That must not leave a whole run with a handful of images.
FEW_IMAGES, GRACE_SECONDS = 32, 10.0
MAX_REGRESSION = 1e9  # decoding larger outputs would overflow
THRESHOLD_PRIOR_OBJECTS = 200  # a threshold that was measured on so many objects counts as much as the usual one


class _TolerantRuntime(TorchRuntime):
    """Weights that are about to diverge compute boxes that are not finite. That scores 0, and is no error."""

    def outputs(self, pixels: Tensor) -> HeadOutputs:
        outputs = super().outputs(pixels)
        if outputs.regression.abs().max() < MAX_REGRESSION:
            return outputs
        return outputs._replace(logits=torch.full_like(outputs.logits, -math.inf))


class Validator:
    """Scores on the first `image_count` images of a fixed shuffle, divided among the processes."""

    def __init__(self, dataset: Dataset, world: World, full_precision: bool, image_count: int | None) -> None:
        self.dataset, self.world, self.full_precision, self.image_count = dataset, world, full_precision, image_count
        self.order = np.random.default_rng(0).permutation(len(dataset))
        for index in self.order[:CHECKED_IMAGES]:
            dataset.check_size(index)

    def score(self, checkpoint: Checkpoint, iteration: int, seconds: float) -> Score:
        """Without an `image_count`, this stops after `seconds`, and so fixes how many images every later call uses."""
        shards = self.world.gather(self._detect_shard(checkpoint, seconds))
        found = {index: detections for shard in shards for index, detections in shard.items()}
        self.image_count = next((n for n, index in enumerate(self.order) if index not in found), len(self.order))
        images = self.order[: self.image_count]
        truth = self.dataset.labels.subset(images)
        results = LabelSet.from_detections(truth.images, truth.categories, [found[index] for index in images])
        precision = average_precision(truth, results)
        assert results.scores is not None
        threshold = _safer_threshold(precision.best_threshold, results.scores, len(truth))
        return Score(iteration, precision.ap, precision.ap50, threshold, len(truth))

    def _detect_shard(self, checkpoint: Checkpoint, seconds: float) -> dict[int, Detections]:
        # Dropping a CUDA graph can free memory that the graphs of training still use, so validation records none.
        runtime = _TolerantRuntime(checkpoint, self.world.device, self.full_precision, cuda_graphs=False)
        detector = Detector(runtime, SCORING_THRESHOLD, scaling="training")
        indices = self.order[: self.image_count][self.world.rank :: self.world.size].tolist()
        stream = detector.stream(self.dataset.paths[index] for index in indices)
        found, deadline = {}, None
        for index, detections in zip(indices, stream, strict=True):
            found[index] = detections
            deadline = deadline or monotonic() + seconds  # the first image pays for loading kernels
            if self.image_count is None and monotonic() > deadline + GRACE_SECONDS * (len(found) < FEW_IMAGES):
                break
        return found


def _safer_threshold(best_f1_threshold: float, scores: np.ndarray, objects: int) -> float:
    """The threshold with the best F1 is the last good detection's score, which others would fall just short of.

    So take the middle of the gap below it, and where few objects chose it, move it towards the usual threshold.
    """
    next_lower = scores[scores < best_f1_threshold].max(initial=SCORING_THRESHOLD)
    weight = objects / (objects + THRESHOLD_PRIOR_OBJECTS)
    return weight * float(best_f1_threshold + next_lower) / 2 + (1 - weight) * FALLBACK_THRESHOLD
