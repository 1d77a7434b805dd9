"""The plain data types that cross package borders. A box is always (cx, cy, w, h, theta) in pixels and radians."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from odtk.errors import OdtkError


class Category(msgspec.Struct, frozen=True):
    """A class of object, with the id that the user's label file gives it."""

    id: int
    name: str


class ImageInfo(msgspec.Struct, frozen=True, gc=False):
    """An image as a label file names it. Width and height are 0 where the file does not give them."""

    id: int | str
    file_name: str
    width: int = 0
    height: int = 0


@dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one image, best first."""

    boxes: np.ndarray  # (N, 5)
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,) indices into `names`
    names: tuple[str, ...] = ()
    heading: bool = False  # theta spans 360 degrees, and the front is the direction of w
    # The image, for pictures. An array is held weakly, so that keeping results does not keep every frame.
    source: Path | weakref.ref[np.ndarray] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        shapes = self.boxes.shape, self.scores.shape, self.labels.shape
        count = len(self.boxes)
        if shapes != ((count, 5), (count,), (count,)):
            raise OdtkError(f"boxes, scores and labels must have shapes (N, 5), (N,) and (N,), not {shapes}")

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Any) -> Self:
        """Select by index, slice or mask, as in `found[found.scores > 0.5]`."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"source": self.source if isinstance(self.source, Path) else None}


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
    rotated: bool = True  # false where the file held only upright four-number boxes
    heading: bool = False
    source: Path = field(default_factory=Path)  # the file or folder to name in messages
    quads: np.ndarray | None = None  # (N, 4, 2) corners as labelled, which need not form a rectangle; NaN for none
    origins: np.ndarray | None = None  # (N, 2) an index into `places`, and the line or entry number there
    places: Sequence[str] = ()  # such as "a.txt: line {}"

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
        cls, images: Sequence[ImageInfo], categories: Sequence[Category], found: Sequence[Detections]
    ) -> Self:
        """Join one `Detections` an image, whose labels index `categories`."""
        counts = [len(each) for each in found]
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
