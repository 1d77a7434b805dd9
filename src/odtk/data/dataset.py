"""Labels together with their image files."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from odtk._utils.atomic import PathLike
from odtk.detections import LabelSet
from odtk.errors import OdtkError
from odtk.images import image_size, locate_images, read_image
from odtk.images.windows import unchecked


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

    @property
    def sizes(self) -> np.ndarray:
        """(N, 2) widths and heights."""
        return np.array([(image.width, image.height) for image in self.labels.images])

    @property
    def counted(self) -> np.ndarray:
        """A mask of the objects to be learnt, as opposed to crowds and ignored regions."""
        return ~(self.labels.crowd | self.labels.ignore) & (self.labels.boxes[:, 2:4].min(1) > 0)

    def check(self, index: int) -> None:
        """Read an image's header, and compare it with the labels."""
        (width, height), image = image_size(self.paths[index]), self.labels.images[index]
        if (width, height) != (image.width, image.height):
            raise OdtkError(
                f"{self.paths[index]}: is {width} x {height}, but {self.labels.source} says "
                f"{image.width} x {image.height}, so its boxes would be in the wrong places"
            )

    def read(self, index: int, bands: int | None = None) -> np.ndarray:
        """A whole image, as inference would see it."""
        self.check(index)
        image = self.labels.images[index]
        with unchecked(self.paths[index], bands) as read:
            pixels = read(0, 0, image.width, image.height)
        return np.zeros_like(read_image(self.paths[index])[..., :bands]) if pixels is None else pixels

    def subset(self, images: np.ndarray) -> Self:
        return replace(self, labels=self.labels.subset(images), paths=[self.paths[i] for i in images])

    def split(self, seed: int) -> tuple[Self, Self]:
        """Hold out a twentieth of the images, at most 200. Under 20 images, all serve for both parts."""
        order = np.random.default_rng(seed).permutation(len(self))
        labelled = np.isin(order, self.labels.image_index[self.counted])
        held = min(len(self) // 20, 200, labelled.sum() // 10)
        if not held:
            return self, self
        first = int(labelled.argmax())
        order[[0, first]] = order[[first, 0]]  # so that there is something to score
        return self.subset(np.sort(order[held:])), self.subset(np.sort(order[:held]))
