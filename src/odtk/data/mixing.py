"""Laying one sample over another, which keeps a model from learning its training images by heart."""

import torch
from torch import Tensor


def mix(pixels: Tensor, objects: Tensor, share: float) -> Tensor:
    """Blend the last samples of a batch into its first `share`, in place. Returns `objects` with their copies."""
    count = int(share * len(pixels))
    if not count:
        return objects
    first, last = pixels[:count], pixels[-count:]
    if pixels.dtype == torch.uint8:  # the mean, rounded down, without leaving eight bits
        first.copy_((first & last) + ((first ^ last) >> 1))
    else:
        first.copy_((first.float() + last.float()) / 2)
    copies = objects[objects[:, 6] >= len(pixels) - count]
    copies[:, 6] -= len(pixels) - count
    return torch.cat([objects, copies])
