"""Drawing boxes on pictures."""

from collections.abc import Sequence

import cv2
import numpy as np

from odtk.detections import Detections
from odtk.errors import OdtkError
from odtk.geometry import to_corners

Colour = tuple[int, int, int]

# Bright enough for black captions, and far apart for the first few classes.
_PALETTE: tuple[Colour, ...] = (
    (60, 255, 110),
    (255, 170, 30),
    (60, 210, 255),
    (255, 110, 220),
    (255, 245, 70),
    (255, 105, 95),
    (175, 150, 255),
    (70, 240, 210),
    (190, 230, 60),
    (255, 195, 175),
    (120, 165, 255),
    (235, 235, 235),
)
_FRACTION_BITS = 8
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def colour_of(label: int) -> Colour:
    """The RGB colour of a class."""
    return _PALETTE[label % len(_PALETTE)]


def _thickness(rgb: np.ndarray) -> int:
    return min(1 + max(rgb.shape[:2]) // 1200, 3)


def _fixed_point(points: np.ndarray) -> np.ndarray:
    """OpenCV's form of our coordinates: it puts a pixel's centre at a whole number, where ours is at +0.5."""
    return np.rint(np.clip(points - 0.5, -(2**22), 2**22) * 2**_FRACTION_BITS).astype(np.int32)


def add_outlines(rgb: np.ndarray, points: np.ndarray, colour: Colour, closed: bool = True) -> None:
    """Draw (N, K, 2) polygons or paths on `rgb` itself."""
    cv2.polylines(rgb, list(_fixed_point(points)), closed, colour, _thickness(rgb), cv2.LINE_AA, _FRACTION_BITS)


def add_caption(rgb: np.ndarray, text: str, x: float, y: float, colour: Colour) -> int:
    """Write on `rgb` itself, on a tag whose lower left corner is as near (x, y) as fits. Returns the tag's height."""
    scale = 0.2 + 0.15 * _thickness(rgb)
    (width, height), below = cv2.getTextSize(text, _FONT, scale, 1)
    width, height = width + 2, height + below + 1
    left, bottom = int(max(min(x, rgb.shape[1] - width), 0)), int(max(min(y, rgb.shape[0]), height))
    rgb[bottom - height : bottom, left : left + width] = colour
    cv2.putText(rgb, text, (left + 1, bottom - below - 1), _FONT, scale, (0, 0, 0), 1, cv2.LINE_AA)
    return height


def _pointers(boxes: np.ndarray) -> np.ndarray:
    """(N, 3, 2) arrowheads that stand on the middle of each box's front edge."""
    forward = np.stack([np.cos(boxes[:, 4]), np.sin(boxes[:, 4])], 1)
    sideways = forward[:, ::-1] * (-1, 1)
    front = boxes[:, :2] + forward * boxes[:, 2:3] / 2
    size = np.maximum(boxes[:, 2:4].min(1, keepdims=True) / 4, 2)
    return np.stack([front - sideways * size, front + forward * size * 1.2, front + sideways * size], 1)


def draw_boxes(
    rgb: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray | Sequence[int] | None = None,
    captions: Sequence[str] | None = None,
    heading: bool = False,
) -> np.ndarray:
    """A copy of an (H, W, 3) uint8 picture with (N, 5) boxes on it, coloured by label.

    With `heading`, an arrowhead marks each box's front. Earlier captions lie on top of later ones.
    """
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise OdtkError(f"the picture must be (H, W, 3) uint8, not {rgb.shape} {rgb.dtype}")
    picture = rgb.copy()
    if not len(boxes):
        return picture
    boxes = np.asarray(boxes, np.float64)
    labels = np.zeros(len(boxes), int) if labels is None else np.asarray(labels)
    if len(labels) != len(boxes) or (captions is not None and len(captions) != len(boxes)):
        raise OdtkError(f"labels and captions must have one entry for each of the {len(boxes)} boxes")
    corners = to_corners(boxes)
    for label in np.unique(labels):
        rows, colour = labels == label, colour_of(int(label))
        add_outlines(picture, corners[rows], colour)
        if heading:
            for pointer in _fixed_point(_pointers(boxes[rows])):
                cv2.fillConvexPoly(picture, pointer, colour, cv2.LINE_AA, _FRACTION_BITS)
    if captions is not None:
        visible = ((corners.max(1) > 0) & (corners.min(1) < picture.shape[1::-1])).all(1)
        for row in np.flatnonzero(visible)[::-1]:
            if captions[row]:
                x, y = corners[row, corners[row, :, 1].argmin()]
                add_caption(picture, captions[row], x, y, colour_of(int(labels[row])))
    return picture


def draw_detections(rgb: np.ndarray, found: Detections) -> np.ndarray:
    """A copy of the picture with what was found in it.

    Each object gets its class and score, unless the captions would hide the objects: then a key names the colours.
    """
    names = {label: found.names[label] if found.names else str(label) for label in found.labels.tolist()}
    captions = [f"{names[label]} {score:.2f}" for label, score in zip(found.labels.tolist(), found.scores, strict=True)]
    caption_area = 70 * _thickness(rgb) * sum(map(len, captions))
    if caption_area < 0.05 * rgb.shape[0] * rgb.shape[1]:
        return draw_boxes(rgb, found.boxes, found.labels, captions, found.heading)
    picture = draw_boxes(rgb, found.boxes, found.labels, heading=found.heading)
    bottom = len(picture)
    for label in sorted(names, reverse=True):
        bottom -= add_caption(picture, f"{names[label]}: {(found.labels == label).sum()}", 0, bottom, colour_of(label))
    return picture
