"""Aligning detections with the labels that they are scored against."""

import logging
from dataclasses import replace

import numpy as np

from odtk.errors import OdtkError
from odtk.formats.match import match_categories
from odtk.images.names import match_image_names
from odtk.labels import LabelSet

logger = logging.getLogger(__name__)


def align_detections(found: LabelSet, truth: LabelSet) -> LabelSet:
    """The detections, indexed by the truth's images and categories. Names decide, since ids may be coincidence."""
    image_index = image_rows(found, truth)[found.image_index]
    matches = match_categories(found.categories, truth.categories)
    labels = np.array([-1 if each is None else each for each in matches], np.int64)[found.labels]
    for kind, index, own, names in (
        ("images", image_index, found.image_index, [each.file_name for each in found.images]),
        ("classes", labels, found.labels, [each.name for each in found.categories]),
    ):
        if len(lost := own[index < 0]):
            message = f"of {kind} that {truth.source} does not have, such as {names[lost[0]]!r}"
            if len(lost) == len(found):
                raise OdtkError(f"{found.source}: all the detections are {message}")
            logger.warning(f"{found.source}: left out {len(lost):,} detections {message}")
    found = replace(found, images=truth.images, categories=truth.categories, image_index=image_index, labels=labels)
    return found.select((image_index >= 0) & (labels >= 0))


def image_rows(found: LabelSet, truth: LabelSet) -> np.ndarray:
    """For each image of `found`, its index in `truth`, or -1."""
    if found.images is truth.images:
        return np.arange(len(truth.images))
    known = [each.file_name for each in truth.images]
    index = np.full(len(found.images), -1)
    for row, options in enumerate(match_image_names([each.file_name for each in found.images], known)):
        image = found.images[row]
        if len(options) > 1:
            options = [each for each in options if truth.images[each].id == image.id]
            if len(options) != 1:
                raise OdtkError(f"{found.source}: image {image.file_name!r} fits several images of {truth.source}")
        index[row] = options[0] if options else -1
    # Where train/1.jpg and val/1.jpg both reach the truth's val/1.jpg, only the better fit is that image.
    for shared in np.flatnonzero(np.bincount(index[index >= 0]) > 1).tolist():
        rivals = np.flatnonzero(index == shared)
        [best] = match_image_names([known[shared]], [found.images[each].file_name for each in rivals.tolist()])
        if len(best) != 1:
            raise OdtkError(f"{found.source}: several images fit {known[shared]!r} of {truth.source}")
        index[np.delete(rivals, best)] = -1
    return index
