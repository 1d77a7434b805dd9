"""Mixup and mosaic, which each make one sample of two.

All functions change the batch's pixels (B, H, W, C) in place, and return its new objects.
"""

from typing import Any

import numpy as np

from odtk.data.objects import Objects, join_objects
from odtk.geometry import to_corners

type Pixels = Any  # a NumPy array, or DALI's 8-bit tensor on any device

SEAM_RANGE = 0.3, 0.7  # where a mosaic's seam may lie, as fractions of the sample's side


def _copied(objects: Objects, source: int, count: int, target: int) -> Objects:
    """The objects of `count` samples from `source` on, as those of the samples from `target` on."""
    copies = objects.select((objects.samples >= source) & (objects.samples < source + count))
    return copies._replace(samples=copies.samples + target - source)


def mixup(pixels: Pixels, objects: Objects, count: int) -> Objects:
    """Average the first `count` samples with the last, which keeps a model from memorising its images."""
    first, last = pixels[:count], pixels[len(pixels) - count :]
    if pixels.itemsize == 1:  # the mean, rounded down, without leaving eight bits
        first[:] = (first & last) + ((first ^ last) >> 1)
    else:
        first[:] = (first.astype(np.float32) + last.astype(np.float32)) / 2
    return join_objects([objects, _copied(objects, len(pixels) - count, count, 0)])


def mosaic(pixels: Pixels, objects: Objects, target: int, source: int, axis: int, seam: int) -> Objects:
    """Give the sample `target` the pixels of `source` from `seam` on, in x (axis 0) or y, as in an orthophoto.

    Objects that are now hidden are dropped, and those that the seam cuts are ignored.
    """
    past_seam = (slice(None), slice(seam, None)) if axis == 0 else (slice(seam, None),)
    pixels[target][past_seam] = pixels[source][past_seam]
    joined = join_objects([objects, _copied(objects, source, 1, target)])
    hidden_depth = to_corners(joined.boxes)[..., axis] - seam  # of each corner. Below zero, it shows
    hidden_depth[len(objects.boxes) :] *= -1
    in_target = joined.samples == target
    joined.ignored[in_target & (hidden_depth.max(1) > 0)] = True
    return joined.select(~in_target | (hidden_depth.min(1) < 0))


def mix_samples(pixels: Pixels, objects: Objects, ratio: float, rng: np.random.Generator) -> Objects:
    """Apply mixup to `ratio` of a batch, at most a third, and mosaic to as many more."""
    count = min(int(ratio * len(pixels) + rng.random()), len(pixels) // 3)
    objects = mixup(pixels, objects, count)
    for number in range(count):
        axis = int(rng.integers(2))
        seam = int(rng.uniform(*SEAM_RANGE) * pixels.shape[2 - axis])
        objects = mosaic(pixels, objects, count + number, len(pixels) - 1 - number, axis, seam)
    return objects
