"""A contact sheet: a dozen of the images, with their boxes drawn."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from odtk.draw import add_caption, draw_boxes
from odtk.images import Window, open_image, to_display
from odtk.inspection.image_files import ImageFile
from odtk.labels import LabelSet
from odtk.spec import Size

_COLUMNS, _ROWS = 4, 3
_CELL_SIDE, _THUMBNAIL_SIDE = 400, 396
_MIN_BOX_SIDE = 24  # pixels on the sheet for a typical box. An image that would shrink further is cropped...
_MIN_CROP_SIDE = 1.5 * _THUMBNAIL_SIDE  # ...but to no less than this
_MAX_READ_SIDE = 4096  # a larger window is shrunk as it is read
_MAX_CAPTIONS = 8  # an image with more objects has one caption for each class
_MAX_NAME_LENGTH = 50
_BACKGROUND, _NAME_COLOUR = 32, (235, 235, 235)


def contact_sheet(labels: LabelSet, files: Sequence[ImageFile]) -> np.ndarray | None:
    """An RGB picture, or None if no image could be read."""
    paths = {index: file.path for index, file in enumerate(files) if file.path and file.pixel_format}
    if not paths:
        return None
    chosen = _choose_images(labels, list(paths))
    columns = min(len(chosen), _COLUMNS)
    sheet = np.full((math.ceil(len(chosen) / columns) * _CELL_SIDE, columns * _CELL_SIDE, 3), _BACKGROUND, np.uint8)
    for number, image in enumerate(chosen):
        thumbnail = _thumbnail(labels, image, paths[image])
        top, left = (_CELL_SIDE * each for each in divmod(number, columns))
        sheet[Window(left, top, *Size.of(thumbnail)).slices] = thumbnail
    return sheet


def _choose_images(labels: LabelSet, readable: list[int]) -> list[int]:
    """Up to half show the rarest classes. Then come random images with objects, and last those without."""
    rows = np.flatnonzero(np.isin(labels.image_index, readable))
    _, first_of_class, counts = np.unique(labels.labels[rows], return_index=True, return_counts=True)
    rare = labels.image_index[rows[first_of_class[np.argsort(counts)]]][: _COLUMNS * _ROWS // 2]
    others = np.random.default_rng(0).permutation(np.unique(labels.image_index[rows]))
    return list(dict.fromkeys([*rare.tolist(), *others.tolist(), *readable]))[: _COLUMNS * _ROWS]


def _crop_window(boxes: np.ndarray, size: Size) -> Window:
    if not len(boxes):
        return Window(0, 0, *size)
    side = int(max(_MIN_CROP_SIDE, _THUMBNAIL_SIDE * np.median(boxes[:, 2:4].max(1)) / _MIN_BOX_SIDE))
    left, top = np.clip(boxes[len(boxes) // 2, :2] - side / 2, 0, np.maximum(np.subtract(size, side), 0))
    return Window(int(left), int(top), side, side).clipped(size)


def _captions(labels: LabelSet, rows: np.ndarray) -> list[str]:
    flags = np.where(labels.crowd[rows], " (crowd)", np.where(labels.ignore[rows], " (ignored)", ""))
    texts = [labels.categories[label].name + flag for label, flag in zip(labels.labels[rows], flags, strict=True)]
    if len(texts) <= _MAX_CAPTIONS:
        return texts
    first_use = {text: number for number, text in reversed(list(enumerate(texts)))}
    return [text if first_use[text] == number else "" for number, text in enumerate(texts)]


def _thumbnail(labels: LabelSet, image: int, path: Path) -> np.ndarray:
    import cv2

    rows = labels.rows_of(image)
    with open_image(path) as reader:
        window = _crop_window(labels.boxes[rows], reader.size)
        long_side = max(window.width, window.height)
        pixels = reader.read(window, shrink=math.ceil(long_side / _MAX_READ_SIDE))
    scale = _THUMBNAIL_SIDE / long_side
    size = Size(max(1, round(window.width * scale)), max(1, round(window.height * scale)))
    rgb = np.zeros((1, 1, 3), np.uint8) if pixels is None else to_display(pixels)  # None if it is all nodata
    rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    boxes = (labels.boxes[rows] - (window.left, window.top, 0, 0, 0)) * (scale, scale, scale, scale, 1)
    thumbnail = draw_boxes(rgb, boxes, labels.labels[rows], _captions(labels, rows), labels.heading)
    add_caption(thumbnail, labels.images[image].file_name[-_MAX_NAME_LENGTH:], 0, size.height, _NAME_COLOUR)
    return thumbnail
