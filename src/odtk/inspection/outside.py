"""The rule for boxes that lie wholly outside their images."""

from typing import NamedTuple

import numpy as np

from odtk.geometry import paired_iou
from odtk.labels import LabelSet

_MAX_STRAY_RATIO = 0.05  # of the objects. Cutting scenes into tiles leaves a few boxes outside


class OutsideBoxes(NamedTuple):
    """Masks of a label set's objects. Crowds, ignored objects and boxes without area are in neither."""

    outside: np.ndarray
    misplaced: np.ndarray  # those that show that the labels do not fit the images. The others are strays


def find_outside_boxes(labels: LabelSet, sizes: np.ndarray) -> OutsideBoxes:
    """`sizes` holds each image's width and height, or zeros where they are unknown.

    Boxes are misplaced if they are several and at least half of one image's, or else too many in all to be strays.
    """
    sizes = sizes[labels.image_index]
    counted = ~(labels.crowd | labels.ignore) & (labels.boxes[:, 2:4].min(1) > 0) & sizes.all(1)
    centres = labels.boxes[:, :2]
    outside = counted & ((centres < 0) | (centres > sizes)).any(1)
    if outside.any():  # most label sets are spared loading the IoU kernel
        image_boxes = np.column_stack([sizes / 2, sizes, np.zeros(len(sizes))])
        outside[outside] = paired_iou(labels.boxes[outside], image_boxes[outside], over="first") == 0
    outside_by_image, counted_by_image = (np.bincount(labels.image_index, each) for each in (outside, counted))
    mostly_outside = (outside_by_image > 1) & (outside_by_image >= counted_by_image / 2)
    misplaced = outside & mostly_outside[labels.image_index]
    if not misplaced.any() and outside.sum() > _MAX_STRAY_RATIO * counted.sum():
        misplaced = outside
    return OutsideBoxes(outside, misplaced)
