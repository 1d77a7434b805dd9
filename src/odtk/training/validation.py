"""Scoring weights during training."""

from dataclasses import replace
from time import monotonic

import numpy as np

from odtk.data.dataset import Dataset
from odtk.detections import LabelSet
from odtk.errors import OdtkError
from odtk.inference import Detector
from odtk.inference.torch_runtime import TorchRuntime
from odtk.metrics import AveragePrecision, average_precision
from odtk.models.checkpoint import Checkpoint
from odtk.spec import ModelSpec
from odtk.world import World


def with_model_classes(labels: LabelSet, spec: ModelSpec) -> LabelSet:
    """Match a second label file's classes to the model's by name, since its ids and order may differ."""
    index = {name: number for number, name in enumerate(spec.names)}
    used = [labels.categories[number].name for number in np.unique(labels.labels)]
    if unknown := [name for name in used if name not in index]:
        raise OdtkError(f"{labels.source}: class {unknown[0]!r} is not among the training labels' {list(spec.names)}")
    renumbered = np.array([index.get(category.name, -1) for category in labels.categories], np.int64)
    return replace(labels, categories=spec.categories, labels=renumbered[labels.labels])


class Validator:
    """Scores on the first `count` images of a fixed shuffle, shared among the processes."""

    def __init__(self, dataset: Dataset, world: World, full_precision: bool, count: int | None) -> None:
        self.dataset, self.world, self.full_precision, self.count = dataset, world, full_precision, count
        self.order = np.random.default_rng(0).permutation(len(dataset))

    def __call__(self, checkpoint: Checkpoint, seconds: float) -> AveragePrecision:
        """The first call stops after `seconds`, and so fixes how many images every call uses."""
        world = self.world
        detector = Detector(TorchRuntime(checkpoint, world.device, self.full_precision))
        deadline, mine = None, []
        for index in self.order[: self.count][world.rank :: world.size]:
            mine.append((index, detector(self.dataset.read(index))))
            deadline = deadline or monotonic() + seconds  # the first image pays for loading kernels
            if self.count is None and monotonic() > deadline:
                break
        found = dict(pair for share in world.gather(mine) for pair in share)
        self.count = next((n for n, index in enumerate(self.order) if index not in found), len(self.order))
        truth = self.dataset.labels.subset(self.order[: self.count])
        detections = [found[index] for index in self.order[: self.count]]
        return average_precision(truth, LabelSet.from_detections(truth.images, truth.categories, detections))
