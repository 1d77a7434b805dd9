"""Reading the data to train on, and any that is given to validate on."""

from pathlib import Path

from odtk.data.checks import checked
from odtk.data.dataset import Dataset
from odtk.formats import match_categories, read_labels, splits_of
from odtk.spec import ModelSpec
from odtk.training.settings import TrainingSettings


def _read(annotations: Path, images: Path, settings: TrainingSettings, split: str) -> Dataset:
    labels = read_labels(
        annotations, images, box_form=settings.box_form, rotated_bbox=settings.rotated_bbox, split=split
    )
    return checked(Dataset.locate(labels, images))


def read_training_data(settings: TrainingSettings) -> Dataset:
    return _read(settings.annotations, settings.images, settings, "train")


def read_validation_data(settings: TrainingSettings, spec: ModelSpec) -> Dataset | None:
    """The labels given for validation, or else the label file's own val split, with the model's classes."""
    if not settings.val_annotations and not {"train", "val"} <= splits_of(settings.annotations, settings.images):
        return None
    annotations, images = settings.val_annotations or settings.annotations, settings.val_images or settings.images
    dataset = _read(annotations, images, settings, "val")
    return dataset.with_classes(spec.categories, match_categories(dataset.labels.categories, spec.categories))
