"""Which classes have no angle.

Storage tanks and coins are labelled with axis-aligned squares, and their boxes must stay so when a sample is rotated.
Level QR codes have the very same labels, but their boxes must rotate with them. Only the pixels tell the two apart.
In the corners of its box, a square object has edges that run along the box's sides, or looks as it does further in.
A round one has diagonal edges there, and then background.
"""

import cv2
import numpy as np

from odtk.data.cache import ImageCache
from odtk.data.statistics import is_axis_aligned, log_aspect_ratios
from odtk.images.preprocess import rescale
from odtk.spec import Size

SQUARE_LOG_RATIO = 0.2  # of the sides: a box within this is a square
SQUARE_LABEL_RATIO = 0.8  # of a class's boxes, which must be axis-aligned squares for it to be in doubt
MIN_EDGE_ALIGNMENT, MIN_CORNER_LIKENESS = 0.2, 0.3  # a class that passes either, on average, has corners

_IMAGES, _OBJECTS_AN_IMAGE = 6, 4  # that are looked at for each class
_PATCH_SIDES = 40, 128  # pixels, which an object and its margin are resized to at least and at most
_PATCH_OVER_BOX = 1.25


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
        patches = [_patch(cache, row) for row in chosen]
        alignment, likeness = np.mean([(_edge_alignment(each), _corner_likeness(each)) for each in patches], 0)
        is_round[label] = alignment < MIN_EDGE_ALIGNMENT and likeness < MIN_CORNER_LIKENESS
    return is_round


def _patch(cache: ImageCache, row: int) -> np.ndarray:
    """An object with a margin, as a square (S, S, bands)."""
    labels, (smallest, largest) = cache.dataset.labels, _PATCH_SIDES
    image, centre = labels.image_index[row], labels.boxes[row, :2]
    extent = labels.boxes[row, 2:4].mean() * _PATCH_OVER_BOX
    side = int(np.clip(extent * cache.scales[image], smallest, 4 * largest))
    zoom = side / extent
    drawn = cache.warped(image, np.column_stack([zoom * np.eye(2), side / 2 - zoom * centre]), Size(side, side))
    return rescale(drawn.astype(np.float32), min(largest / side, 1))


def _distances(patch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's distance from the centre in x and in y, where the box's sides are at 1."""
    x, y = np.meshgrid(*[np.abs(np.linspace(-_PATCH_OVER_BOX, _PATCH_OVER_BOX, len(patch)))] * 2)
    return x, y


def _edge_alignment(patch: np.ndarray) -> float:
    """From 1, where every edge near the box's corners runs along an axis, to -1, where every one is diagonal."""
    smooth = cv2.GaussianBlur(patch, (0, 0), 1)  # or the steps of a curve's pixels would count as edges
    near_corners = np.minimum(*_distances(patch)) > 0.45
    across, down = (cv2.Scharr(smooth, cv2.CV_32F, *order)[near_corners].astype(float) for order in ((1, 0), (0, 1)))
    energy = across**2 + down**2
    return float((energy * np.cos(4 * np.arctan2(down, across))).sum() / max(energy.sum(), 1e-30))


def _corner_likeness(patch: np.ndarray) -> float:
    """From 1, where the box's corners have the colour and contrast of the object, to -1, where of the background."""
    x, y = _distances(patch)
    radius, outermost = np.hypot(x, y), np.maximum(x, y)
    zones = (radius > 1.1) & (outermost < 0.95), radius < 0.9, (outermost > 1.08) & (np.minimum(x, y) > 0.6)
    corners, inside, outside = (np.r_[patch[zone].mean(0), patch[zone].std(0)] for zone in zones)
    from_inside, from_outside = np.linalg.norm(corners - inside), np.linalg.norm(corners - outside)
    return float((from_outside - from_inside) / max(from_outside + from_inside, 1e-30))
