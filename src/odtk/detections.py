"""The objects found in one image. A box is always (cx, cy, w, h, theta) in pixels and radians."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError, require
from odtk.geometry import from_corners, to_corners, wrap_angle
from odtk.labels import ImageInfo as ImageInfo
from odtk.labels import LabelSet as LabelSet
from odtk.spec import Category as Category

_PREVIEW_SIDE = 1600  # of the picture that a notebook shows, at most
_BLANK_SIDE = 64  # of that picture, at least, when there is no image to draw on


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

    def _own_image(self) -> Path | np.ndarray | None:
        return self.source() if isinstance(self.source, weakref.ref) else self.source

    def _image(self, given: PathLike | np.ndarray | None) -> PathLike | np.ndarray:
        if (image := self._own_image() if given is None else given) is None:
            raise OdtkError("these detections do not hold their image; pass it as the argument")
        return image

    def draw(self, image: PathLike | np.ndarray | None = None) -> np.ndarray:
        """An RGB picture of the boxes, on the image that they were found in unless another is given."""
        from odtk.draw import draw_objects

        return draw_objects(self._image(image), self.boxes, self.scores, self.labels, self.names, self.heading)

    def crops(self, image: PathLike | np.ndarray | None = None) -> list[np.ndarray]:
        """Each object cut out and rotated to be axis-aligned, with its front on the right if there is a heading."""
        from odtk.draw import crop_boxes

        return crop_boxes(self._image(image), self.boxes, self.heading)

    def _repr_jpeg_(self) -> bytes:
        """The picture that a notebook shows. Where the image is gone, the boxes lie on black."""
        from odtk.draw import draw_objects
        from odtk.images.codecs import encode_image

        image, boxes = self._own_image(), self.boxes
        if image is None or (isinstance(image, Path) and not image.is_file()):
            extent = np.maximum(to_corners(boxes).reshape(-1, 2).max(0, initial=0) + 8, _BLANK_SIDE)
            scale = min(_PREVIEW_SIDE / extent.max(), 1)
            image, boxes = np.zeros(np.ceil(extent[::-1] * scale).astype(int), np.uint8), self.scaled(scale).boxes
        picture = draw_objects(image, boxes, self.scores, self.labels, self.names, self.heading, _PREVIEW_SIDE)
        return encode_image(picture, "preview.jpg")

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
        """From `supervision.Detections`: its oriented corners if it has them, or else its axis-aligned boxes."""
        count, heading = len(found), bool(found.metadata.get("heading"))
        corners = np.array(found.data.get("xyxyxyxy", found.xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]]), np.float64)
        corners = corners.reshape(count, 4, 2)
        boxes = from_corners(corners)
        first_edge = np.arctan2(*(corners[:, 1] - corners[:, 0]).T[::-1])  # w runs along it
        quarter_turns = np.rint((first_edge - boxes[:, 4]) / (np.pi / 2))
        boxes[:, 4] = wrap_angle(boxes[:, 4] + quarter_turns * np.pi / 2)
        boxes[quarter_turns % 2 == 1, 2:4] = boxes[quarter_turns % 2 == 1, 3:1:-1]
        scores = np.ones(count, np.float32) if found.confidence is None else found.confidence
        labels = np.zeros(count, np.int64) if found.class_id is None else found.class_id.astype(np.int64)
        known = dict(zip(labels.tolist(), map(str, found.data.get("class_name", ())), strict=False))
        names = tuple(known.get(label, str(label)) for label in range(max(known, default=-1) + 1))
        return cls(boxes, scores, labels, names, heading)[np.argsort(-scores, kind="stable")]
