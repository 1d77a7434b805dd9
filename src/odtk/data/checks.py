"""What must hold of labels before a model is trained or scored on them."""

import logging
from dataclasses import replace

import numpy as np

from odtk.data.dataset import Dataset
from odtk.errors import OdtkError
from odtk.formats import where

logger = logging.getLogger(__name__)

MAX_OUTSIDE_RATIO = 0.05  # of the objects. Cutting scenes into tiles leaves a few strays; more are not strays


def checked(dataset: Dataset) -> Dataset:
    """Refuse labels that are empty or cannot belong to their images. A stray box outside its image is ignored."""
    labels, counted = dataset.labels, dataset.counted
    if not counted.any():
        raise OdtkError(f"{labels.source}: has no objects to learn from or to score")
    outside = counted & (dataset.fraction_in_image == 0)
    if not outside.any():
        return dataset

    outside_by_image, by_image = (np.bincount(labels.image_index, each, len(dataset)) for each in (outside, counted))
    mostly_outside = (outside_by_image > 1) & (outside_by_image >= by_image / 2)
    in_such_images = outside & mostly_outside[labels.image_index]
    row = (in_such_images if in_such_images.any() else outside).argmax()
    index, (x, y) = labels.image_index[row], labels.boxes[row, :2]
    dataset.check_size(index)
    image = labels.images[index]
    found = (
        f"{where(labels, row)}: the box at ({x:.0f}, {y:.0f}) is outside {dataset.paths[index]}, which is "
        f"{image.width} x {image.height}. {outside.sum()} of {counted.sum()} boxes lie outside their images"
    )
    if in_such_images.any() or outside.sum() > MAX_OUTSIDE_RATIO * counted.sum():
        raise OdtkError(
            f"{found}, so the labels were probably drawn before the images were resized, cut into tiles, or rotated "
            "by their EXIF orientation"
        )
    logger.warning(f"{found}, and are left out.")
    return replace(dataset, labels=replace(labels, ignore=labels.ignore | outside))
