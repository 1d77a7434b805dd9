"""Saving generated scenes as a data set."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.detections import Category, Detections, ImageInfo, LabelSet

Scene = tuple[np.ndarray, np.ndarray, np.ndarray]  # (H, W, 3) uint8 RGB, (N, 5) boxes, (N,) labels


def with_classes[Draw: Callable[..., Scene]](*names: str) -> Callable[[Draw], Draw]:
    """Give a scene function the `names` that its labels index."""

    def attach(draw: Draw) -> Draw:
        vars(draw)["names"] = names
        return draw

    return attach


def write_dataset(folder: PathLike, draw: Callable[[np.random.Generator], Scene], count: int, seed: int) -> Path:
    """Save `count` scenes in `folder`/images, and return their COCO label file.

    `draw` is a scene function or a `functools.partial` of one. Different seeds share no scene and no file name.
    """
    from odtk.formats import write_labels
    from odtk.images import write_image

    images, objects = [], []
    for index in range(count):
        rgb, boxes, labels = draw(np.random.default_rng([seed, index]))
        images.append(ImageInfo(index + 1, f"{seed}-{index:05}.jpg", rgb.shape[1], rgb.shape[0]))
        objects.append(Detections(boxes, np.ones(len(boxes)), labels, heading=True))
        write_image(Path(folder, "images", images[-1].file_name), rgb)
    categories = [Category(number, name) for number, name in enumerate(vars(getattr(draw, "func", draw))["names"], 1)]
    path = Path(folder, f"labels-{seed}.json")
    write_labels(replace(LabelSet.from_detections(images, categories, objects), scores=None), path)
    return path
