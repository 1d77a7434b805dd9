"""An untrained default model, and batches of noise for it."""

import numpy as np
import torch

from odtk.data.batch import Batch
from odtk.data.objects import Objects
from odtk.models.family import family_of
from odtk.models.network import Network, build_body
from odtk.spec import Category, InputSpec, ModelSpec

CATEGORIES = Category(1, "a"), Category(2, "b")


def small_network(device="cpu"):
    torch.manual_seed(0)
    spec = ModelSpec("small", (family_of("small").default_backbone,), CATEGORIES, InputSpec((64, 64)))
    return Network(spec, build_body(spec)).to(device, memory_format=torch.channels_last)


def random_batch(count, seed=0):
    rng = np.random.default_rng(seed)
    objects = Objects(
        boxes=rng.uniform((0, 0, 6, 6, 0), (64, 64, 36, 18, 3), (count, 5)).astype(np.float32),
        labels=rng.integers(2, size=count),
        ignored=rng.random(count) < 0.3,
        samples=rng.integers(4, size=count),
        transforms=np.tile(np.float32([[1, 0], [0, -1]]), (count, 1, 1)),
    )
    return Batch(rng.integers(256, size=(4, 64, 64, 3), dtype=np.uint8), objects)
