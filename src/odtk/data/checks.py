"""What must hold of labels before a model is trained or scored on them."""

import logging
from dataclasses import replace

from odtk.data.dataset import Dataset
from odtk.errors import OdtkError
from odtk.formats import where
from odtk.inspection.outside import find_outside_boxes

logger = logging.getLogger(__name__)


def checked(dataset: Dataset) -> Dataset:
    """Refuse labels that are empty or cannot belong to their images. A stray box outside its image is ignored."""
    labels, counted = dataset.labels, dataset.counted
    if not counted.any():
        raise OdtkError(f"{labels.source}: has no objects to learn from or to score")
    outside, misplaced = find_outside_boxes(labels, dataset.sizes)
    if not outside.any():
        return dataset

    row = (misplaced if misplaced.any() else outside).argmax()
    index, (x, y) = labels.image_index[row], labels.boxes[row, :2]
    dataset.check_size(index)
    image = labels.images[index]
    found = (
        f"{where(labels, row)}: the box at ({x:.0f}, {y:.0f}) is outside {dataset.paths[index]}, which is "
        f"{image.width} x {image.height}. {outside.sum()} of {counted.sum()} boxes lie outside their images"
    )
    if misplaced.any():
        raise OdtkError(
            f"{found}, so the labels were probably drawn before the images were resized, cut into tiles, or rotated "
            "by their EXIF orientation"
        )
    logger.warning(f"{found}, and are left out.")
    return replace(dataset, labels=replace(labels, ignore=labels.ignore | outside))
