"""A runtime with no weights: it finds bright rectangles on a dark ground, red as class 0 and green as class 1."""

import cv2
import numpy as np

from odtk.detections import Category, Detections
from odtk.geometry import box_iou, from_opencv, to_corners
from odtk.inference.runtimes.base import CapacityReached
from odtk.spec import InputSpec, ModelSpec, Size

CATEGORIES = (Category(3, "red"), Category(7, "green"))


class Blobs:
    def __init__(self, fixed_size=None, capacity=None, batch_pixels=1 << 19, categories=CATEGORIES, **scaling):
        self.spec = ModelSpec("small", (), categories, InputSpec((256, 256), **{"object_size": 64.0} | scaling))
        self.fixed_size, self.capacity, self.batch_pixels = (
            fixed_size and Size(*fixed_size[::-1]),
            capacity,
            batch_pixels,
        )
        self.tile_size, self.min_score_threshold = self.fixed_size or Size(2048, 2048), 0.0
        self.shapes, self.last = [], None

    def __call__(self, pixels, score_threshold, sizes=None):
        assert Size.of(pixels[0]) == (self.fixed_size or tuple(map(self.spec.input.padded, Size.of(pixels[0]))))
        assert pixels.dtype == self.spec.input.dtype and pixels.shape[3] == self.spec.input.bands
        self.shapes.append(pixels.shape[:3])
        self.last = pixels
        return [self._find(each, score_threshold) for each in pixels]

    def _find(self, image, score_threshold):
        rectangles, labels, scores = [], [], []
        for label in (0, 1):
            mask = (image[..., label] > 140).view(np.uint8)
            for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
                (x, y), (w, h), angle = cv2.minAreaRect(contour)
                rectangles.append(((x + 0.5, y + 0.5), (w + 1, h + 1), angle))
                labels.append(label)
                scores.append(0.9 - 0.7 * label * (image[int(y), int(x), 2] > 140))  # cyan is a doubtful green
        if self.capacity is not None and len(labels) > self.capacity:
            raise CapacityReached("full")
        found = Detections(from_opencv(rectangles), np.array(scores, np.float32), np.array(labels, np.int64))
        return found[[row for row in np.argsort(-found.scores) if found.scores[row] > score_threshold]]


def paint(height, width, boxes, colours=None):
    image = np.zeros((height, width, 3), np.uint8)
    for row, corners in enumerate(to_corners(np.reshape(boxes, (-1, 5)).astype(float))):
        colour = (255, 0, 0) if colours is None else colours[row]
        cv2.fillConvexPoly(image, np.rint((corners - 0.5) * 16).astype(np.int32), colour, shift=4)
    return image


def scatter(height, width, length, seed):
    """Boxes up to `length` long, at any angle, that do not touch."""
    rng, cell = np.random.default_rng(seed), length * 1.2 + 8
    x, y = np.meshgrid(np.arange(cell, width - cell, cell), np.arange(cell, height - cell, cell))
    count = x.size
    centres = np.c_[x.ravel(), y.ravel()] + rng.uniform(-cell / 3, cell / 3, 2)
    sides = rng.uniform((0.7, 0.35), (1, 0.5), (count, 2)) * length
    return np.c_[centres, sides, rng.uniform(-np.pi, np.pi, count)]


def assert_same_objects(found, boxes, iou=0.8):
    assert len(found) == len(boxes)
    assert box_iou(np.asarray(boxes, float), found.boxes).max(1).min() > iou
