"""From the sampler's plans to a batch of pixels and objects. Nothing here imports torch."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from odtk.data.cache import ImageCache
from odtk.data.mixup import Pixels, mix_samples
from odtk.data.objects import Objects, join_objects
from odtk.data.sampler import SamplePlan, Sampler
from odtk.spec import Size


class Batch(NamedTuple):
    pixels: Pixels  # (B, H, W, C), in the images' own type
    objects: Objects


@dataclass(frozen=True)
class BatchMaker:
    """Makes one process's shard of the batch for any step. `batch_size` counts the samples of all processes."""

    sampler: Sampler
    batch_size: int
    rank: int = 0
    processes: int = 1

    @property
    def shard_size(self) -> int:
        return len(range(self.rank, self.batch_size, self.processes))

    def plans(self, iteration: int) -> tuple[list[SamplePlan], Size]:
        """The shard's plans, and the size of a canvas that holds any sample of the whole batch."""
        numbers = range(iteration * self.batch_size, (iteration + 1) * self.batch_size)
        shard = slice(self.rank, None, self.processes)
        if crop := self.sampler.crop:
            return [self.sampler.plan(number) for number in numbers[shard]], Size(crop, crop)
        plans = [self.sampler.plan(number) for number in numbers]
        return plans[shard], Size(max(each.size.width for each in plans), max(each.size.height for each in plans))

    def draw(self, iteration: int, cache: ImageCache) -> Batch:
        """The whole of the work, with OpenCV."""
        plans, canvas = self.plans(iteration)
        pixels = np.empty((len(plans), canvas.height, canvas.width, cache.spec.bands), cache.spec.dtype)
        for sample, plan in zip(pixels, plans, strict=True):
            sample[:] = cv2.transform(cache.warped(plan.image, plan.affine, canvas), plan.colour_jitter)
        return self.finish(pixels, plans, iteration)

    def finish(self, pixels: Pixels, plans: list[SamplePlan], iteration: int) -> Batch:
        """Join the pixels that were drawn to these plans with their objects, and apply mixup and mosaic."""
        objects = join_objects(self.sampler.objects(plan, sample) for sample, plan in enumerate(plans))
        return Batch(pixels, mix_samples(pixels, objects, *self.sampler.mixing(iteration * self.batch_size)))
