"""What each training sample shows. A plan depends only on the seed and its number, whichever process makes it."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from odtk.data.augment import Augmentation
from odtk.data.dataset import Dataset
from odtk.data.scale import image_scales
from odtk.data.statistics import round_classes
from odtk.geometry import box_iou, paired_iou, to_corners, transform_boxes
from odtk.spec import ModelSpec

AROUND_OBJECTS = 0.75  # the share of crops placed on an object; the rest fall anywhere
INSIDE = 0.75  # the share kept inside the image. Inference meets both its bare edges and, like the rest, padding
WHOLE = 0.85  # an object with less of itself in a crop is neither learnt nor taken for background
MIXED_EPOCHS = 20  # mixing is at its full share after this many passes over the data


class Plan(NamedTuple):
    image: int
    matrix: np.ndarray  # 2 x 3, from the image file's pixels to the canvas
    tint: np.ndarray
    size: tuple[int, int]  # the width and height that the canvas needs


class Sampler:
    """Plans square crops of side `crop`, or whole images if that is None."""

    def __init__(
        self, dataset: Dataset, spec: ModelSpec, augmentation: Augmentation, crop: int | None, seed: int
    ) -> None:
        self.labels, self.spec, self.augmentation, self.crop, self.seed = dataset.labels, spec, augmentation, crop, seed
        self.sizes, self.scales, self.counted = dataset.sizes, image_scales(dataset, spec.input), dataset.counted
        self.round = round_classes(dataset) & (not spec.heading)
        sizes = self.sizes[self.labels.image_index]
        frames = np.column_stack([sizes / 2, sizes, np.zeros(len(sizes))])
        self.in_image = paired_iou(self.labels.boxes, frames, over="first")

        # A spot is somewhere to crop: first each object, rare classes more often, then each image as a whole.
        frequency = np.bincount(self.labels.labels[self.counted], minlength=len(spec.categories)).clip(min=1)
        objects = self.counted * frequency[self.labels.labels] ** -0.5
        areas = self.sizes.prod(1) * self.scales**2
        odds = AROUND_OBJECTS * objects / objects.sum(), (1 - AROUND_OBJECTS) * areas / areas.sum()
        self.cumulative = np.cumsum(np.concatenate(odds))
        self.epoch = areas.sum() / crop**2 if crop else len(areas)  # samples that hold as many pixels as the data

    def mixed_share(self, number: int) -> float:
        """How much of a batch to mix, at this sample. It grows as the same images come round again and again."""
        return self.augmentation.mixing * min(1, number / self.epoch / MIXED_EPOCHS)

    def plan(self, number: int) -> Plan:
        rng = np.random.default_rng([self.seed, number])
        pose, tint = self.augmentation.pose(rng), self.augmentation.tint(rng, self.spec.input)
        if self.crop is None:
            epoch, place = divmod(number, len(self.sizes))
            image = int(_shuffled(len(self.sizes), self.seed, epoch)[place])
            linear = pose * self._scale(image, rng)
            extent = np.abs(linear) @ self.sizes[image]
            matrix = np.column_stack([linear, (extent - linear @ self.sizes[image]) / 2])
            return Plan(
                image,
                matrix,
                tint,
                (self.spec.input.padded(extent[0] - 1e-6), self.spec.input.padded(extent[1] - 1e-6)),
            )

        spot = int(np.searchsorted(self.cumulative, rng.random() * self.cumulative[-1], "right"))
        on_object = spot < len(self.labels)
        image = int(self.labels.image_index[spot]) if on_object else spot - len(self.labels)
        scale, size = self._scale(image, rng), self.sizes[image]
        if on_object:
            x, y, w, h, theta = self.labels.boxes[spot]
            cos, sin = math.cos(theta), math.sin(theta)
            extent = np.abs(pose @ np.array([[w * cos, -h * sin], [w * sin, h * cos]])).sum(1)
            scale = min(scale, self.crop / extent.max())
            centre = (x, y) + pose.T @ (rng.uniform(-0.5, 0.5, 2) * (self.crop / scale - extent))
        else:
            centre = rng.random(2) * size
        if rng.random() < INSIDE:
            half = self.crop / scale / 2
            centre = centre.clip(np.minimum(half, size - half), np.maximum(half, size - half))
        linear = pose * scale
        return Plan(image, np.column_stack([linear, self.crop / 2 - linear @ centre]), tint, (self.crop, self.crop))

    def _scale(self, image: int, rng: np.random.Generator) -> float:
        if self.augmentation.short_sides:
            scale = rng.integers(*self.augmentation.short_sides, endpoint=True) / self.sizes[image].min()
            return float(min(scale, (self.spec.input.max_size or math.inf) / self.sizes[image].max()))
        return float(self.scales[image] * self.augmentation.zoom ** rng.uniform(-1, 1))

    def objects(self, plan: Plan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The boxes on a plan's canvas, their labels, and a mask of those to learn; the others are to be ignored."""
        rows = self.labels.rows_of(plan.image)
        boxes, labels = transform_boxes(self.labels.boxes[rows], plan.matrix), self.labels.labels[rows]
        if not self.spec.rotated:
            boxes[:, 2:4], boxes[:, 4] = np.ptp(to_corners(boxes), axis=1), 0
        elif plan.matrix[0, 0] * plan.matrix[0, 1]:
            boxes[self.round[labels], 4] = 0
        width, height = plan.size
        shown = box_iou(boxes, np.array([[width / 2, height / 2, width, height, 0]]), over="first")[:, 0]
        learnt = self.counted[rows] & (shown >= WHOLE * self.in_image[rows])
        return boxes[shown > 0], labels[shown > 0], learnt[shown > 0]


@lru_cache(2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, 1]).permutation(count)
