"""The labelled objects of training samples, on their way from the sampler to the loss."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Objects(NamedTuple):
    """One row for each object in any sample of a batch."""

    boxes: np.ndarray  # (N, 5) float32, in the sample's pixels
    labels: np.ndarray  # (N,) int64: indices into the model's classes
    ignored: np.ndarray  # (N,) bool: to be learnt as neither an object nor background
    samples: np.ndarray  # (N,) int64: which sample of the batch shows it
    transforms: np.ndarray  # (N, 2, 2) float32: how augmentation rotated, mirrored and zoomed it

    def select(self, rows: np.ndarray) -> "Objects":
        """A copy of the rows that a mask or indices pick."""
        return Objects(*(field[rows] for field in self))


def join_objects(parts: Iterable[Objects]) -> Objects:
    return Objects(*map(np.concatenate, zip(*parts, strict=True)))
