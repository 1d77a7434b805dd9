"""Pictures of what was found: the image with its boxes, and each object cut out."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from odtk._utils.atomic import replacing
from odtk.detections import Detections
from odtk.draw import draw_detections
from odtk.formats.output import safe_name
from odtk.geometry import to_corners, wrap_angle
from odtk.images import to_display, write_image
from odtk.images.folders import without_suffix
from odtk.images.windows import Image, Read, shrunk, size_of, unchecked

LONGEST_SIDE = 8192  # a larger scene is drawn smaller
_PREVIEW_SIDE = 1600
_CROP = re.compile(r"(.*)_crop\d{4,}_.*\.(png|tif)")


def picture(image: Image, found: Detections, longest_side: int = LONGEST_SIDE) -> np.ndarray:
    """An RGB picture of an image with its boxes, shrunk by a whole factor if it is longer than `longest_side`."""
    width, height = size_of(image)
    shrink = math.ceil(max(width, height) / longest_side)
    with unchecked(image) as read:
        small = shrunk(read, 0, 0, width, height, shrink)
    if small is None:
        small = np.zeros((math.ceil(height / shrink), math.ceil(width / shrink)), np.uint8)
    return draw_detections(to_display(small), _scaled(found, 1 / shrink))


def preview(image: Image | None, found: Detections) -> bytes:
    """A JPEG of screen size. Where the image is gone, the boxes lie on black."""
    if image is None or not (isinstance(image, np.ndarray) or Path(image).is_file()):
        extent = to_corners(found.boxes).reshape(-1, 2).max(0, initial=56) + 8
        scale = min(_PREVIEW_SIDE / extent.max(), 1)
        image = np.zeros(np.ceil(extent[::-1] * scale).astype(int), np.uint8)
        found = _scaled(found, scale)
    return cv2.imencode(".jpg", picture(image, found, _PREVIEW_SIDE)[..., ::-1])[1].tobytes()


def _scaled(found: Detections, scale: float) -> Detections:
    return replace(found, boxes=found.boxes * (scale, scale, scale, scale, 1))


def _crop(read: Read, size: tuple[int, int], box: np.ndarray, heading: bool) -> np.ndarray:
    """One object, level and black beyond the image's edge.

    With a heading its front is on the right, which leaves text readable. Otherwise a turned object lies on its long
    side, by the smaller turn.
    """
    x, y, width, height, theta = box.tolist()
    if not heading and theta:
        if height > width:
            width, height, theta = height, width, theta + math.pi / 2
        theta = float(wrap_angle(np.array(theta), math.pi))
    corners = to_corners(box)
    start = np.clip(np.floor(corners.min(0)) - 2, 0, np.subtract(size, 1)).astype(int)
    end = np.clip(np.ceil(corners.max(0)) + 2, start + 1, size).astype(int)
    pixels = read(*start.tolist(), *(end - start).tolist())
    pixels = np.zeros((1, 1), np.uint8) if pixels is None else pixels
    shape = np.clip(np.rint([width, height]), 1, 2 * math.hypot(*size)).astype(int)
    turn = np.array([[math.cos(theta), -math.sin(theta)], [math.sin(theta), math.cos(theta)]])
    matrix = np.c_[turn, (x, y) - start - 0.5 - turn @ (shape - 1) / 2]  # OpenCV's pixel centres are whole numbers
    pixels, flags = np.atleast_3d(pixels), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    groups = [pixels[..., band : band + 4] for band in range(0, pixels.shape[2], 4)]
    return np.dstack([cv2.warpAffine(each, matrix, shape.tolist(), flags=flags) for each in groups])


def crops(image: Image, found: Detections) -> list[np.ndarray]:
    """Each object, level, with the image's own bands and depth."""
    if not len(found):
        return []
    size = size_of(image)
    with unchecked(image) as read:
        return [_crop(read, size, box, found.heading) for box in found.boxes]


def is_ours(path: Path) -> bool:
    """Whether a file is named as an `Album` names them."""
    return path.name.endswith("_boxes.jpg") or _CROP.fullmatch(path.name) is not None


class Album:
    """Saves the pictures and crops of a job's images, under names that no original has."""

    def __init__(self, names: Sequence[str], draw: Path | None, crops: Path | None, threshold: float) -> None:
        self.draw, self.crops, self.threshold = draw, crops, threshold
        paths = ["/".join(safe_name(part) for part in re.split(r"[\\/]", name) if part.strip(".")) for name in names]
        claims = Counter(without_suffix(path).casefold() for path in paths)
        self.stems = [without_suffix(path) if claims[without_suffix(path).casefold()] == 1 else path for path in paths]
        self.old_crops: dict[Path, list[Path]] = defaultdict(list)
        for path in crops.rglob("*_crop*") if crops else ():
            if match := _CROP.fullmatch(path.name):
                self.old_crops[path.with_name(match[1])].append(path)

    def save(self, index: int, image: Path, found: Detections) -> None:
        found, stem = found[found.scores >= self.threshold], self.stems[index]
        if self.draw is not None:
            write_image(self.draw / f"{stem}_boxes.jpg", picture(image, found))
        if self.crops is None:
            return
        for path in self.old_crops[self.crops / stem]:
            path.unlink(missing_ok=True)
        for number, (pixels, label) in enumerate(zip(crops(image, found), found.labels, strict=True), 1):
            _write_crop(f"{self.crops / stem}_crop{number:04}_{safe_name(found.names[label])[:60]}", pixels)


def _write_crop(stem: str, pixels: np.ndarray) -> None:
    if pixels.shape[2] in (1, 3) and pixels.dtype in (np.uint8, np.uint16):
        write_image(f"{stem}.png", pixels)
        return
    import tifffile

    with replacing(f"{stem}.tif") as scratch:
        tifffile.imwrite(
            scratch, pixels, photometric="minisblack", planarconfig="contig" if pixels.shape[2] > 1 else None
        )
