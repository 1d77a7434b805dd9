"""What each training sample shows. A plan depends only on the seed and its number, whichever process makes it."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from odtk.data.augment import Augmentation
from odtk.data.dataset import Dataset
from odtk.data.objects import Objects
from odtk.data.scale import image_scales
from odtk.geometry import box_iou, to_corners, transform_boxes
from odtk.spec import ModelSpec, Size

OBJECT_CROP_RATIO = 0.75  # of the crops, which are placed on an object. The rest fall anywhere
CLASS_BALANCE_POWER = 0.5  # an object's chance of a crop is its class's frequency to minus this power
INSIDE_CROP_RATIO = 0.75  # of the crops, which stay inside the image. Inference meets both bare edges and padding
MIN_VISIBLE = 0.85  # an object with less of itself in a crop is ignored
MIXING_RAMP_EPOCHS = 20  # mixup and mosaic reach their full ratio after this many passes over the data

_SHUFFLE_STREAM, _MIXING_STREAM = 1, 2  # keep these random numbers apart from those of the samples


class SamplePlan(NamedTuple):
    image: int
    affine: np.ndarray  # 2 x 3, from the image file's pixels to the canvas
    colour_jitter: np.ndarray  # (bands, bands + 1)
    size: Size  # of the canvas that the sample needs


class Sampler:
    """Plans square crops of side `crop`, or whole images if that is None.

    `round_classes` is a mask of the classes that have no angle, whose boxes stay axis-aligned when a sample rotates.
    """

    def __init__(
        self,
        dataset: Dataset,
        spec: ModelSpec,
        augmentation: Augmentation,
        crop: int | None,
        seed: int,
        round_classes: np.ndarray | None = None,
    ) -> None:
        self.labels, self.spec, self.augmentation, self.crop, self.seed = dataset.labels, spec, augmentation, crop, seed
        self.sizes, self.scales = dataset.sizes, image_scales(dataset, spec.input)
        self.counted, self.fraction_in_image = dataset.counted, dataset.fraction_in_image
        self.round_classes = np.zeros(len(spec.categories), bool) if round_classes is None else round_classes

        # A crop is drawn from one list: first every object, rare classes more often, then every image, by its area.
        frequency = np.bincount(self.labels.labels[self.counted], minlength=len(spec.categories)).clip(min=1)
        weights = self.counted * frequency[self.labels.labels] ** -CLASS_BALANCE_POWER
        areas = self.sizes.prod(1) * self.scales**2
        chances = OBJECT_CROP_RATIO * weights / weights.sum(), (1 - OBJECT_CROP_RATIO) * areas / areas.sum()
        self.cumulative_chances = np.cumsum(np.concatenate(chances))
        self.samples_per_epoch = areas.sum() / crop**2 if crop else len(areas)

    def plan(self, number: int) -> SamplePlan:
        rng = np.random.default_rng([self.seed, number])
        rotation = self.augmentation.random_rotation(rng)
        colour_jitter = self.augmentation.random_colour_jitter(rng, self.spec.input)
        if self.crop is None:
            image, affine, size = self._whole_image(number, rotation, rng)
        else:
            image, affine, size = self._random_crop(self.crop, rotation, rng)
        return SamplePlan(image, affine, colour_jitter, size)

    def _whole_image(self, number: int, rotation: np.ndarray, rng: np.random.Generator) -> tuple[int, np.ndarray, Size]:
        epoch, position = divmod(number, len(self.sizes))
        image = int(_shuffled(len(self.sizes), self.seed, epoch)[position])
        linear = rotation * self._random_scale(image, rng)
        extent = np.abs(linear) @ self.sizes[image]
        affine = np.column_stack([linear, (extent - linear @ self.sizes[image]) / 2])
        return image, affine, Size(*(self.spec.input.padded(side - 1e-6) for side in extent))

    def _random_crop(self, crop: int, rotation: np.ndarray, rng: np.random.Generator) -> tuple[int, np.ndarray, Size]:
        drawn = int(np.searchsorted(self.cumulative_chances, rng.random() * self.cumulative_chances[-1], "right"))
        on_object = drawn < len(self.labels)
        image = int(self.labels.image_index[drawn]) if on_object else drawn - len(self.labels)
        scale, size = self._random_scale(image, rng), self.sizes[image]
        if on_object:  # anywhere that holds the whole object, which is shrunk if it must be
            x, y, w, h, theta = self.labels.boxes[drawn]
            cos, sin = math.cos(theta), math.sin(theta)
            extent = np.abs(rotation @ np.array([[w * cos, -h * sin], [w * sin, h * cos]])).sum(1)
            scale = min(scale, crop / extent.max())
            centre = (x, y) + rotation.T @ (rng.uniform(-0.5, 0.5, 2) * (crop / scale - extent))
        else:
            centre = rng.random(2) * size
        if rng.random() < INSIDE_CROP_RATIO:
            half = crop / scale / 2
            centre = centre.clip(np.minimum(half, size - half), np.maximum(half, size - half))
        linear = rotation * scale
        return image, np.column_stack([linear, crop / 2 - linear @ centre]), Size(crop, crop)

    def _random_scale(self, image: int, rng: np.random.Generator) -> float:
        if self.augmentation.short_sides:
            scale = rng.integers(*self.augmentation.short_sides, endpoint=True) / self.sizes[image].min()
            return float(min(scale, (self.spec.input.max_size or math.inf) / self.sizes[image].max()))
        return float(self.scales[image] * self.augmentation.zoom ** rng.uniform(-1, 1))

    def objects(self, plan: SamplePlan, sample: int = 0) -> Objects:
        """The objects that show on a plan's canvas. `sample` is the plan's position in its batch."""
        rows = self.labels.rows_of(plan.image)
        boxes, labels = transform_boxes(self.labels.boxes[rows], plan.affine), self.labels.labels[rows]
        is_oblique = plan.affine[0, 0] * plan.affine[0, 1] != 0  # not rotated by a multiple of 90 degrees
        if not self.spec.rotated:
            boxes[:, 2:4], boxes[:, 4] = np.ptp(to_corners(boxes), axis=1), 0
        elif is_oblique:
            boxes[self.round_classes[labels], 4] = 0
        width, height = plan.size
        visible = box_iou(boxes, np.array([[width / 2, height / 2, width, height, 0]]), over="first")[:, 0]
        learnt = self.counted[rows] & (visible >= MIN_VISIBLE * self.fraction_in_image[rows])
        transform = (plan.affine[:, :2] / self.scales[plan.image]).astype(np.float32)
        return Objects(
            boxes=boxes.astype(np.float32),
            labels=labels.astype(np.int64),
            ignored=~learnt,
            samples=np.full(len(rows), sample, np.int64),
            transforms=np.broadcast_to(transform, (len(rows), 2, 2)),
        ).select(visible > 0)

    def mixing(self, number: int) -> tuple[float, np.random.Generator]:
        """For the batch that starts at this sample: the ratio to apply mixup to, and the random numbers to do it with.

        The ratio grows as the same images come round again and again.
        """
        ramp = min(1, number / self.samples_per_epoch / MIXING_RAMP_EPOCHS)
        return self.augmentation.mixing_ratio * ramp, np.random.default_rng([self.seed, number, _MIXING_STREAM])


@lru_cache(2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, _SHUFFLE_STREAM]).permutation(count)
