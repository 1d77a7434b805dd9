"""Labels and pictures with known answers."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from odtk.data.dataset import Dataset
from odtk.detections import Detections
from odtk.labels import ImageInfo, LabelSet
from odtk.spec import Category


def labels_of(objects, side=100):
    """From {file name: (boxes,) or (boxes, classes)}, for square images."""
    images, found = [], []
    for index, (name, (boxes, *labels)) in enumerate(objects.items()):
        images.append(ImageInfo(index, name, side, side))
        labels = np.array(labels[0] if labels else [0] * len(boxes), int)
        found.append(Detections(np.array(boxes, float).reshape(-1, 5), np.ones(len(boxes)), labels))
    return replace(LabelSet.from_detections(images, [Category(1, "a"), Category(2, "b")], found), scores=None)


def without_files(numbers, labelled=lambda number: True):
    """A data set whose images have only names, and one box each."""
    objects = {f"{n}.jpg": ([[10 + n % 80, 20 + n / 100, 9, 9, 0]] * labelled(n),) for n in numbers}
    return Dataset(labels_of(objects), [Path(name) for name in objects])


def box_frame(box, shape):
    """Each pixel centre's position along and across a box, where its edges are at 1."""
    y, x = np.mgrid[: shape[0], : shape[1]] + 0.5 - np.reshape(box[1::-1], (2, 1, 1))
    cos, sin = np.cos(box[4]), np.sin(box[4])
    return (x * cos + y * sin) / box[2] * 2, (y * cos - x * sin) / box[3] * 2


def painted(box, shape=(150, 200)):
    """A red box with a green front half, with exact edges."""
    along, across = box_frame(np.multiply(box, (4, 4, 4, 4, 1)), (4 * shape[0], 4 * shape[1]))
    inside = (abs(along) < 1) & (abs(across) < 1)
    fine = np.stack([inside, inside & (along > 0), 0 * inside], 2)
    return (fine.reshape(shape[0], 4, shape[1], 4, 3).mean((1, 3)) * 255).round().astype(np.uint8), [box]


def centroid(band):
    y, x = np.mgrid[: band.shape[0], : band.shape[1]] + 0.5
    return np.array([(band * x).sum(), (band * y).sum()]) / band.sum()


def assert_same_batch(got, wanted):
    for got_field, wanted_field in zip((got.pixels, *got.objects), (wanted.pixels, *wanted.objects), strict=True):
        np.testing.assert_array_equal(got_field, wanted_field, strict=True)
