"""The true or detected objects of a set of images. A box is (cx, cy, w, h, theta) in pixels and radians."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import msgspec
import numpy as np

from odtk.spec import Category


class ImageInfo(msgspec.Struct, frozen=True, gc=False):
    """An image as a label file names it. Width and height are 0 where the file does not give them."""

    id: int | str
    file_name: str
    width: int = 0
    height: int = 0


class FileVersion(NamedTuple):
    path: Path
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: Path) -> "FileVersion | None":
        """None if there is no such file."""
        try:
            status = path.stat()
        except OSError:
            return None
        return cls(path.absolute(), status.st_size, status.st_mtime_ns)


class _ImageDetections(Protocol):
    """What `LabelSet.from_detections` reads of a `Detections`."""

    @property
    def boxes(self) -> np.ndarray: ...
    @property
    def scores(self) -> np.ndarray: ...
    @property
    def labels(self) -> np.ndarray: ...
    @property
    def heading(self) -> bool: ...


@dataclass(frozen=True, eq=False)
class LabelSet:
    """The true or detected objects of many images, one row an object, in any order."""

    images: Sequence[ImageInfo]
    categories: Sequence[Category]
    image_index: np.ndarray  # (N,) indices into `images`
    labels: np.ndarray  # (N,) indices into `categories`
    boxes: np.ndarray  # (N, 5) float64
    crowd: np.ndarray  # (N,) bool: a region of many objects, as in COCO
    ignore: np.ndarray  # (N,) bool: difficult or don't-care, so neither finding nor missing it counts
    scores: np.ndarray | None = None  # (N,) for detections
    rotated: bool = True  # false where the file held only axis-aligned, four-number boxes
    heading: bool = False
    source: Path = field(default_factory=Path)  # the file or folder to name in messages
    quads: np.ndarray | None = None  # (N, 4, 2) corners as labelled, which need not form a rectangle; NaN for none
    origins: np.ndarray | None = None  # (N, 2) an index into `places`, and the line or entry number there
    places: Sequence[str] = ()  # such as "a.txt: line {}"
    lists_categories: bool = True  # false for a COCO file that has no list of categories, only their ids
    root_category: Category | None = None  # Roboflow's first category: it is no class, and `categories` lacks it
    # Writing COCO again takes ids, outlines and other fields from the COCO file that was read, which is too large to
    # keep in memory. These tell whether that file, and each box, are still as they were.
    coco_file: FileVersion | None = None
    box_checksums: np.ndarray | None = None  # (N,)

    def __len__(self) -> int:
        return len(self.boxes)

    @cached_property
    def _by_image(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.image_index, kind="stable")
        return order, np.searchsorted(self.image_index[order], np.arange(len(self.images) + 1))

    def rows_of(self, image: int) -> np.ndarray:
        """The rows that belong to `images[image]`."""
        order, starts = self._by_image
        return order[starts[image] : starts[image + 1]]

    def select(self, rows: np.ndarray) -> Self:
        """The same images with only these objects, given as indices or a mask."""
        columns = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **columns)

    def subset(self, images: Sequence[int] | np.ndarray) -> Self:
        """Only these images, in this order, with their objects."""
        new_index = np.full(len(self.images), -1)
        new_index[np.asarray(images, np.int64)] = np.arange(len(images))
        kept = self.select(new_index[self.image_index] >= 0)
        return replace(kept, images=[self.images[i] for i in images], image_index=new_index[kept.image_index])

    @classmethod
    def from_detections(
        cls, images: Sequence[ImageInfo], categories: Sequence[Category], found: Sequence[_ImageDetections]
    ) -> Self:
        """Join one `Detections` an image, whose labels index `categories`."""
        counts = [len(each.boxes) for each in found]
        return cls(
            images,
            categories,
            image_index=np.repeat(np.arange(len(found)), counts),
            labels=np.concatenate([np.empty(0, np.int64), *(each.labels for each in found)]),
            boxes=np.concatenate([np.empty((0, 5)), *(each.boxes for each in found)]),
            crowd=np.zeros(sum(counts), bool),
            ignore=np.zeros(sum(counts), bool),
            scores=np.concatenate([np.empty(0), *(each.scores for each in found)]),
            heading=any(each.heading for each in found),
        )
