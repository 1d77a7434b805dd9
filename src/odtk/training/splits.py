"""The images to train on and those to validate on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from odtk.data.dataset import Dataset
from odtk.detections import LabelSet
from odtk.errors import OdtkError
from odtk.formats import read_labels, splits_of
from odtk.spec import ModelSpec
from odtk.training.settings import TrainingSettings


def _read(annotations: Path, images: Path, settings: TrainingSettings, part: str) -> Dataset:
    labels = read_labels(
        annotations, images, box_form=settings.box_form, rotated_bbox=settings.rotated_bbox, split=part
    )
    dataset = Dataset.locate(labels, images)
    if not dataset.counted.any():
        raise OdtkError(f"{annotations}: has no objects to learn from or to score")
    return dataset


def read_training(settings: TrainingSettings) -> Dataset:
    if settings.val_images and not settings.val_annotations:
        raise OdtkError("--val-images needs --val-annotations")
    return _read(settings.annotations, settings.images, settings, "train")


def _with_model_classes(labels: LabelSet, spec: ModelSpec) -> LabelSet:
    """Match a second label file's classes to the model's by name, since its ids and order may differ."""
    index = {name: number for number, name in enumerate(spec.names)}
    renumbered = np.array([index.get(category.name, -1) for category in labels.categories], np.int64)[labels.labels]
    if (unknown := (renumbered < 0) & ~labels.ignore).any():
        name = labels.categories[labels.labels[unknown.argmax()]].name
        raise OdtkError(f"{labels.source}: class {name!r} is not among the training labels' {list(spec.names)}")
    return replace(labels, categories=spec.categories, labels=renumbered.clip(min=0))


def split(dataset: Dataset, spec: ModelSpec, settings: TrainingSettings) -> tuple[Dataset, Dataset]:
    """Validate on the labels given for it, or the label file's own val split, or else a holdout."""
    dataset = replace(dataset, labels=replace(dataset.labels, categories=spec.categories))
    if not settings.val_annotations and not {"train", "val"} <= splits_of(settings.annotations, settings.images):
        return dataset.split(settings.seed)
    annotations = settings.val_annotations or settings.annotations
    held = _read(annotations, settings.val_images or settings.images, settings, "val")
    return dataset, replace(held, labels=_with_model_classes(held.labels, spec))
