"""The orientation tag of EXIF and TIFF: a number from 1 to 8 that says how to rotate and flip the stored pixels."""

import warnings

import numpy as np

from odtk.images.errors import UnreadableImage, decoding
from odtk.spec import Size

ORIENTATION_TAG = 274
AS_STORED = 1
_TRANSPOSED = (5, 6, 7, 8)
_FLIPPED_VERTICALLY = (3, 4, 7, 8)
_FLIPPED_HORIZONTALLY = (2, 3, 6, 7)


def exif_orientation(exif_data: bytes) -> int:
    if not exif_data:
        return AS_STORED
    from PIL import Image

    exif = Image.Exif()
    try:
        with decoding("EXIF"), warnings.catch_warnings(action="ignore"):
            exif.load(exif_data)
            return valid_orientation(exif.get(ORIENTATION_TAG))
    except UnreadableImage:  # damaged EXIF data does not spoil the pixels
        return AS_STORED


def valid_orientation(tag_value: object) -> int:
    return int(tag_value) if isinstance(tag_value, int) and 1 <= tag_value <= 8 else AS_STORED


def oriented_size(stored: Size, orientation: int) -> Size:
    return Size(stored.height, stored.width) if orientation in _TRANSPOSED else stored


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """The pixels as an image viewer shows them."""
    if orientation in _TRANSPOSED:
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in _FLIPPED_VERTICALLY else 1
    columns = -1 if orientation in _FLIPPED_HORIZONTALLY else 1
    return np.ascontiguousarray(pixels[::rows, ::columns])
