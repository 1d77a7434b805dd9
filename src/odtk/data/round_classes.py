"""Which classes have no angle.

Storage tanks and coins are labelled with axis-aligned squares, and their boxes must stay so when a sample is rotated.
Level QR codes have the very same labels, but their boxes must rotate with them. Only the pixels tell the two apart:
near the corners of its box, a square object's edges run along the box's sides, and a round one's run diagonally.
"""

import cv2
import numpy as np

from odtk.data.cache import ImageCache
from odtk.data.statistics import is_axis_aligned, log_aspect_ratios
from odtk.images.preprocess import rescale
from odtk.spec import Size

SQUARE_LOG_RATIO = 0.2  # of the sides: a box within this is a square
SQUARE_LABEL_RATIO = 0.8  # of a class's boxes, which must be axis-aligned squares for it to be in doubt
MIN_SQUARENESS = 0.2  # of a class that has corners. A drawn disc has about -0.5, and a drawn square over 0.8

_IMAGES, _OBJECTS_AN_IMAGE = 6, 4  # that are looked at for each class
_PATCH_SIDE = 40  # pixels, which an object and its margin are resized to
_PATCH_OVER_BOX = 1.25
_CORNER_START = 0.45  # of the way from the box's centre to its sides, in both x and y


def find_round_classes(cache: ImageCache) -> np.ndarray:
    """A mask of the round classes of the cache's data set."""
    labels = cache.dataset.labels
    rows = np.flatnonzero(cache.dataset.counted)
    boxes, classes = labels.boxes[rows], len(labels.categories)
    squares = rows[is_axis_aligned(boxes) & (log_aspect_ratios(boxes) < SQUARE_LOG_RATIO)]
    square_counts, counts = (np.bincount(labels.labels[each], minlength=classes) for each in (squares, rows))
    is_round = square_counts > SQUARE_LABEL_RATIO * counts
    for label in np.flatnonzero(is_round):
        own = squares[labels.labels[squares] == label]
        own = own[np.argsort(-labels.boxes[own, 2], kind="stable")]  # large objects show their shape best
        images = list(dict.fromkeys(labels.image_index[own].tolist()))[:_IMAGES]
        chosen = [row for image in images for row in own[labels.image_index[own] == image][:_OBJECTS_AN_IMAGE]]
        is_round[label] = np.mean([_squareness(_patch(cache, row)) for row in chosen]) < MIN_SQUARENESS
    return is_round


def _patch(cache: ImageCache, row: int) -> np.ndarray:
    """An object with a margin, as (_PATCH_SIDE, _PATCH_SIDE, bands)."""
    labels = cache.dataset.labels
    image, centre, extent = (
        labels.image_index[row],
        labels.boxes[row, :2],
        labels.boxes[row, 2:4].mean() * _PATCH_OVER_BOX,
    )
    side = int(np.clip(extent * cache.scales[image], _PATCH_SIDE, 8 * _PATCH_SIDE))
    zoom = side / extent
    drawn = cache.warped(image, np.column_stack([zoom * np.eye(2), side / 2 - zoom * centre]), Size(side, side))
    return rescale(drawn.astype(np.float32), _PATCH_SIDE / side)


def _squareness(patch: np.ndarray) -> float:
    """From 1, where every edge near the box's corners runs along an axis, to -1, where every one is diagonal."""
    smooth = cv2.GaussianBlur(patch, (0, 0), 1)  # or the steps of a curve's pixels would count as edges
    gradient = cv2.Scharr(smooth, cv2.CV_32F, 1, 0) + 1j * cv2.Scharr(smooth, cv2.CV_32F, 0, 1).astype(np.float64)
    outer = np.abs(np.linspace(-_PATCH_OVER_BOX, _PATCH_OVER_BOX, _PATCH_SIDE)) > _CORNER_START
    in_corners = gradient[np.outer(outer, outer)]
    energy = np.abs(in_corners) ** 2
    return float((energy * np.cos(4 * np.angle(in_corners))).sum() / max(energy.sum(), 1e-30))
