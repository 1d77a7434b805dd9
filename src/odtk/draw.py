"""Pictures of boxes: drawn on their image, or each cut out of it. Boxes, scores and labels are plain arrays here."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from odtk.errors import OdtkError
from odtk.geometry import to_corners, wrap_angle
from odtk.images import Image, ImageReader, Window, open_image, to_display
from odtk.images.preprocess import map_bands
from odtk.images.text import text_size, write_text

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
_BLACK: Colour = (0, 0, 0)
_FRACTION_BITS = 8  # of the fixed-point coordinates that OpenCV draws with
_TEXT_HEIGHTS = {1: 9, 2: 14, 3: 18}  # in pixels, for each thickness of line
_CHARACTER_AREA = 70  # the pixels that one character of a caption covers, roughly, for each pixel of line thickness
_MAX_CAPTION_COVERAGE = 0.05  # of the picture. Beyond this, a legend replaces the captions
_CROP_MARGIN = 2  # pixels read around a box, for interpolation

MAX_PICTURE_SIDE = 8192  # a larger scene is drawn smaller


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
    text_height = _TEXT_HEIGHTS[_thickness(rgb)]
    width, height = text_size(text, text_height)
    width, height = width + 2, height + 1
    left, bottom = int(max(min(x, rgb.shape[1] - width), 0)), int(max(min(y, rgb.shape[0]), height))
    rgb[bottom - height : bottom, left : left + width] = colour
    write_text(rgb, text, left + 1, bottom - height + 1, text_height, _BLACK)
    return height


def _arrowheads(boxes: np.ndarray) -> np.ndarray:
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
    return _add_boxes(rgb.copy(), boxes, labels, captions, heading)


def _add_boxes(
    picture: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray | Sequence[int] | None,
    captions: Sequence[str] | None,
    heading: bool,
) -> np.ndarray:
    """Draw on `picture` itself, and return it."""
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
            for arrowhead in _fixed_point(_arrowheads(boxes[rows])):
                cv2.fillConvexPoly(picture, arrowhead, colour, cv2.LINE_AA, _FRACTION_BITS)
    if captions is not None:
        visible = ((corners.max(1) > 0) & (corners.min(1) < picture.shape[1::-1])).all(1)
        for row in np.flatnonzero(visible)[::-1]:
            if captions[row]:
                x, y = corners[row, corners[row, :, 1].argmin()]
                add_caption(picture, captions[row], x, y, colour_of(int(labels[row])))
    return picture


def draw_objects(
    image: Image,
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    names: Sequence[str] = (),
    heading: bool = False,
    max_side: int = MAX_PICTURE_SIDE,
) -> np.ndarray:
    """An RGB picture of an image with its objects, shrunk by a whole factor if it is longer than `max_side`.

    Each object gets its class and score, unless the captions would hide the objects: then a legend names the colours.
    """
    with open_image(image) as reader:
        shrink = math.ceil(max(reader.size) / max_side)
        pixels = reader.read(shrink=shrink)
    if pixels is None:
        pixels = np.zeros([math.ceil(side / shrink) for side in reader.size[::-1]], np.uint8)
    rgb, boxes = to_display(pixels), boxes / (shrink, shrink, shrink, shrink, 1)
    name_of = {label: names[label] if names else str(label) for label in labels.tolist()}
    captions = [f"{name_of[label]} {score:.2f}" for label, score in zip(labels.tolist(), scores, strict=True)]
    caption_area = _CHARACTER_AREA * _thickness(rgb) * sum(map(len, captions))
    if caption_area < _MAX_CAPTION_COVERAGE * rgb.shape[0] * rgb.shape[1]:
        return _add_boxes(rgb, boxes, labels, captions, heading)
    picture = _add_boxes(rgb, boxes, labels, None, heading)
    bottom = len(picture)
    for label in sorted(name_of, reverse=True):
        bottom -= add_caption(picture, f"{name_of[label]}: {(labels == label).sum()}", 0, bottom, colour_of(label))
    return picture


def crop_boxes(image: Image, boxes: np.ndarray, heading: bool = False) -> list[np.ndarray]:
    """Each box cut out and rotated to be axis-aligned, with the image's bands and depth, and 0 beyond its edge.

    With `heading`, the front is on the right, which leaves text readable. Otherwise a rotated box lies on its long
    side, by the smaller of the two rotations that do so.
    """
    if not len(boxes):
        return []
    with open_image(image) as reader:
        corners = to_corners(boxes)
        starts = np.clip(np.floor(corners.min(1)) - _CROP_MARGIN, 0, np.subtract(reader.size, 1)).astype(int)
        ends = np.clip(np.ceil(corners.max(1)) + _CROP_MARGIN, starts + 1, reader.size).astype(int)
        windows = map(Window._make, np.c_[starts, ends - starts].tolist())
        return [_crop(reader, window, box, heading) for window, box in zip(windows, boxes, strict=True)]


def _crop(reader: ImageReader, window: Window, box: np.ndarray, heading: bool) -> np.ndarray:
    x, y, width, height, theta = box.tolist()
    if not heading and theta:
        if height > width:
            width, height, theta = height, width, theta + math.pi / 2
        theta = float(wrap_angle(np.array(theta), math.pi))
    pixels, nodata = reader.read_with_mask(window)
    if nodata is not None:
        pixels = np.where(nodata[..., None], 0, pixels)
    size = np.clip(np.rint([width, height]), 1, 2 * math.hypot(*reader.size)).astype(int)
    rotation = np.array([[math.cos(theta), -math.sin(theta)], [math.sin(theta), math.cos(theta)]])
    # From the crop's pixels to the window's. OpenCV's pixel centres are whole numbers.
    affine = np.c_[rotation, (x - window.left - 0.5, y - window.top - 0.5) - rotation @ (size - 1) / 2]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return map_bands(lambda bands: cv2.warpAffine(bands, affine, size.tolist(), flags=flags), pixels)
