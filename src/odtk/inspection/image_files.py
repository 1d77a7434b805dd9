"""Opening every image of a labelled set once."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from odtk._utils.console import progress_bar
from odtk._utils.cpu import usable_cores
from odtk.images import UnreadableImage, Window, find_images, open_image
from odtk.labels import LabelSet
from odtk.spec import Size

_MAX_DECODED_PIXELS = 200_000_000  # a larger image is not decoded whole
_MAX_THREADS = 8
_TIFF_SUFFIXES = (".tif", ".tiff")


class PixelFormat(NamedTuple):
    bands: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.bands} x {self.dtype}"


class ImageFile(NamedTuple):
    """What is known of one image's file."""

    path: Path | None = None  # None if it was not found
    size: Size = Size(0, 0)
    pixel_format: PixelFormat | None = None  # None if no pixels were decoded
    digest: bytes = b""  # equal for equal pixels
    fault: str = ""  # why it could not be read


def read_image_files(labels: LabelSet, folder: Path) -> list[ImageFile]:
    """One entry for each of the label set's images."""
    found = find_images([each.file_name for each in labels.images], folder)
    with ThreadPoolExecutor(min(_MAX_THREADS, usable_cores())) as pool, progress_bar() as bar:
        return list(bar.track(pool.map(_find_and_read, found), len(found), description="reading images"))


def _find_and_read(candidates: list[Path]) -> ImageFile:
    if not candidates:
        return ImageFile(fault="is not in the image folder")
    if len(candidates) > 1:
        return ImageFile(fault=f"could be {candidates[0]} or {candidates[1]}")
    try:
        return _read(candidates[0])
    except UnreadableImage as error:
        return ImageFile(candidates[0], fault=f"cannot be read: {error}")


def _read(path: Path) -> ImageFile:
    with open_image(path) as image:
        if image.size.area <= _MAX_DECODED_PIXELS:
            pixels, _ = image.read_with_mask()
            digest = hashlib.sha256(np.ascontiguousarray(pixels).data).digest() + repr(pixels.shape).encode()
        else:
            digest = os.fsencode(path.resolve())
            if path.suffix.lower() not in _TIFF_SUFFIXES:  # only a TIFF can be decoded in part
                return ImageFile(path, image.size, digest=digest)
            pixels, _ = image.read_with_mask(Window(0, 0, 1, 1))
        return ImageFile(path, image.size, PixelFormat(pixels.shape[2], pixels.dtype.name), digest)
