"""Labels together with their image files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError
from odtk.formats import where
from odtk.geometry import paired_iou
from odtk.images import Window, check_labelled_size, image_size, locate_images, open_image
from odtk.labels import LabelSet
from odtk.spec import Category, InputSpec, Size

WINDOWED_PIXELS = 1 << 26  # a larger TIFF is only ever read by windows


@dataclass(frozen=True)
class Dataset:
    labels: LabelSet  # every image has its width and height
    paths: list[Path]

    @classmethod
    def locate(cls, labels: LabelSet, folder: PathLike) -> Self:
        """Find each labelled image in `folder`."""
        paths = locate_images([image.file_name for image in labels.images], folder)
        images = list(labels.images)
        for index, image in enumerate(images):
            if not (image.width and image.height):
                width, height = image_size(paths[index])
                images[index] = msgspec.structs.replace(image, width=width, height=height)
        return cls(replace(labels, images=images), paths)

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def sizes(self) -> np.ndarray:
        """(N, 2) widths and heights."""
        return np.array([(image.width, image.height) for image in self.labels.images]).reshape(-1, 2)

    @cached_property
    def counted(self) -> np.ndarray:
        """A mask of the objects to be learnt, as opposed to crowds and ignored regions."""
        return ~(self.labels.crowd | self.labels.ignore) & (self.labels.boxes[:, 2:4].min(1) > 0)

    @property
    def labelled(self) -> np.ndarray:
        """A mask of the images that have an object to be learnt."""
        return np.bincount(self.labels.image_index[self.counted], minlength=len(self)) > 0

    @cached_property
    def fraction_in_image(self) -> np.ndarray:
        """For each object, how much of its box lies inside its image."""
        sizes = self.sizes[self.labels.image_index]
        return paired_iou(self.labels.boxes, np.column_stack([sizes / 2, sizes, np.zeros(len(sizes))]), over="first")

    def is_windowed(self, index: int) -> bool:
        image = self.labels.images[index]
        return image.width * image.height > WINDOWED_PIXELS and self.paths[index].suffix.lower() in (".tif", ".tiff")

    def check_size(self, index: int) -> None:
        """Read an image's header, and compare it with the labels."""
        image = self.labels.images[index]
        check_labelled_size(self.paths[index], Size(image.width, image.height), self.labels.source)

    def read(self, index: int, spec: InputSpec, window: Window | None = None) -> np.ndarray | None:
        """An image or a window of it, as inference would see it. None if all of it is nodata."""
        self.check_size(index)
        with open_image(self.paths[index], spec) as reader:
            return reader.read(window)

    def subset(self, images: np.ndarray) -> Self:
        return replace(self, labels=self.labels.subset(images), paths=[self.paths[index] for index in images])

    def with_classes(self, categories: Sequence[Category], matches: Sequence[int | None]) -> Self:
        """The same data, labelled with a model's `categories`. `matches` gives each present class's index there."""
        labels = self.labels
        renumbered = np.array([-1 if index is None else index for index in matches], np.int64)[labels.labels]
        if len(unknown := np.flatnonzero((renumbered < 0) & ~labels.ignore)):
            name = labels.categories[labels.labels[unknown[0]]].name
            names = [each.name for each in categories]
            raise OdtkError(f"{where(labels, unknown[0])}: class {name!r} is not among the training labels' {names}")
        return replace(self, labels=replace(labels, categories=categories, labels=renumbered.clip(min=0)))
