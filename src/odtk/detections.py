"""The plain data types that cross package borders. A box is always (cx, cy, w, h, theta) in pixels and radians."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError, require
from odtk.geometry import from_corners, to_corners, wrap_angle
from odtk.spec import Category as Category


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

    @classmethod
    def empty(cls) -> Self:
        """No objects."""
        return cls(np.empty((0, 5)), np.empty(0, np.float32), np.empty(0, np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The objects of all the parts, in their order. The class names, heading and image are those of the first."""
        if not parts:
            return cls.empty()
        return replace(
            parts[0],
            boxes=np.concatenate([part.boxes for part in parts]),
            scores=np.concatenate([part.scores for part in parts]),
            labels=np.concatenate([part.labels for part in parts]),
        )

    def scaled(self, factor: float) -> Self:
        """The same objects in an image `factor` times as large. The boxes come out in float64."""
        return replace(self, boxes=self.boxes * np.array([factor, factor, factor, factor, 1.0]))

    def translated(self, dx: float, dy: float) -> Self:
        """The same objects, moved right and down. The boxes come out in float64."""
        return replace(self, boxes=self.boxes + np.array([dx, dy, 0.0, 0.0, 0.0]))

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Any) -> Self:
        """Select by index, slice or mask, as in `found[found.scores > 0.5]`."""
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.arange(len(self))[rows]
        rows = np.atleast_1d(rows)
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"source": self.source if isinstance(self.source, Path) else None}

    def _image(self, image: PathLike | np.ndarray | None) -> PathLike | np.ndarray:
        if image is None:
            image = self.source() if isinstance(self.source, weakref.ref) else self.source
        if image is None:
            raise OdtkError("these detections do not hold their image; pass it as the argument")
        return image

    def draw(self, image: PathLike | np.ndarray | None = None) -> np.ndarray:
        """An RGB picture of the boxes, on the image that they were found in unless another is given."""
        from odtk.inference.pictures import picture

        return picture(self._image(image), self)

    def crops(self, image: PathLike | np.ndarray | None = None) -> list[np.ndarray]:
        """Each object cut out and turned level, with its front on the right if there is a heading."""
        from odtk.inference.pictures import crops

        return crops(self._image(image), self)

    def _repr_jpeg_(self) -> bytes:
        """How a notebook shows this."""
        from odtk.inference.pictures import preview

        return preview(self.source() if isinstance(self.source, weakref.ref) else self.source, self)

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, with the corners where its oriented-box tools look for them."""
        corners = to_corners(self.boxes.astype(np.float64))
        data = {"xyxyxyxy": corners}
        if self.names:
            data["class_name"] = np.array(self.names)[self.labels]
        return require("supervision", "supervision").Detections(
            xyxy=np.c_[corners.min(1), corners.max(1)],
            confidence=self.scores.copy(),
            class_id=self.labels.copy(),
            data=data,
            metadata={"heading": True} if self.heading else {},
        )

    @classmethod
    def from_supervision(cls, found: Any) -> Self:
        """From `supervision.Detections`: its oriented corners if it has them, or else its upright boxes."""
        count, heading = len(found), bool(found.metadata.get("heading"))
        corners = np.array(found.data.get("xyxyxyxy", found.xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]]), np.float64)
        corners = corners.reshape(count, 4, 2)
        boxes = from_corners(corners)
        first_edge = np.arctan2(*(corners[:, 1] - corners[:, 0]).T[::-1])  # w runs along it
        turns = np.rint((first_edge - boxes[:, 4]) / (np.pi / 2))
        boxes[:, 4] = wrap_angle(boxes[:, 4] + turns * np.pi / 2)
        boxes[turns % 2 == 1, 2:4] = boxes[turns % 2 == 1, 3:1:-1]
        scores = np.ones(count, np.float32) if found.confidence is None else found.confidence
        labels = np.zeros(count, np.int64) if found.class_id is None else found.class_id.astype(np.int64)
        known = dict(zip(labels.tolist(), map(str, found.data.get("class_name", ())), strict=False))
        names = tuple(known.get(label, str(label)) for label in range(max(known, default=-1) + 1))
        return cls(boxes, scores, labels, names, heading)[np.argsort(-scores, kind="stable")]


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
