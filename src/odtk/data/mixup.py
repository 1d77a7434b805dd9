"""Making one sample of two. Both work in place on the pixels, and return the batch's new list of objects."""

import numpy as np
import torch
from torch import Tensor

from odtk.geometry import to_corners


def _moved(objects: Tensor, source: int, count: int, target: int) -> Tensor:
    """Copies of the objects of `count` samples from `source` on, as those of the samples from `target` on."""
    copies = objects[(objects[:, 6] >= source) & (objects[:, 6] < source + count)]
    copies[:, 6] += target - source
    return copies


def blend(pixels: Tensor, objects: Tensor, count: int) -> Tensor:
    """Lay the last `count` samples over the first, which keeps a model from learning its images by heart."""
    first, last = pixels[:count], pixels[len(pixels) - count :]
    if pixels.dtype == torch.uint8:  # the mean, rounded down, without leaving eight bits
        first.copy_((first & last) + ((first ^ last) >> 1))
    else:
        first.copy_((first.float() + last.float()) / 2)
    return torch.cat([objects, _moved(objects, len(pixels) - count, count, 0)])


def splice(pixels: Tensor, objects: Tensor, target: int, source: int, axis: int, cut: int) -> Tensor:
    """Give one sample another's pixels from `cut` on in x (axis 0) or y, as at a seam in a mosaic or an orthophoto."""
    past = (slice(None), slice(cut, None))[axis:]
    pixels[target][past] = pixels[source][past]
    joined = torch.cat([objects, _moved(objects, source, 1, target)])
    along = to_corners(joined[:, :5].numpy())[..., axis] - cut
    along[len(objects) :] *= -1  # so that, for both, the side that shows is below zero
    involved = joined[:, 6].numpy() == target
    joined[involved & (along.max(1) > 0), 5] = -1
    return joined[~involved | (along.min(1) < 0)]


def mix(pixels: Tensor, objects: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    """Blend `share` of a batch, at most a third, and splice as many more."""
    count = min(int(share * len(pixels) + rng.random()), len(pixels) // 3)
    objects = blend(pixels, objects, count)
    for target in range(count, 2 * count):
        axis = int(rng.integers(2))
        cut = int(rng.uniform(0.3, 0.7) * pixels.shape[2 - axis])
        objects = splice(pixels, objects, target, len(pixels) - 1 - target + count, axis, cut)
    return objects
