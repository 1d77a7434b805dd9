"""Bringing an image to a model's bands, scale and input size, the same way in training and in every runtime."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from odtk.images.errors import UnreadableImage
from odtk.spec import InputSpec, Size

_OPENCV_DTYPES = frozenset(map(np.dtype, ("uint8", "uint16", "int16", "float32", "float64")))
_OPENCV_MAX_BANDS = 4
_AREA_INTERPOLATION_BELOW = 0.75  # at smaller scales, bilinear interpolation would alias


def to_supported_dtype(pixels: np.ndarray) -> np.ndarray:
    """Convert the types that OpenCV cannot resize or warp, such as int32 and float16, to float32."""
    if pixels.dtype in _OPENCV_DTYPES:
        return pixels
    native = pixels.dtype.newbyteorder("=")
    return pixels.astype(native if native in _OPENCV_DTYPES else np.float32)


def check_pixels(pixels: np.ndarray, spec: InputSpec, name: object) -> np.ndarray:
    """Return the image as (H, W, C), with the model's bands or else grey, or say why the model cannot take it."""
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise UnreadableImage(f"{name}: expected pixels of shape (height, width, bands), not {pixels.shape}")
    given, pixels = pixels.dtype, np.atleast_3d(pixels)
    if given != spec.dtype and given.kind in "iuf":
        pixels = to_supported_dtype(pixels)
    bands = pixels.shape[2]
    is_grey_for_colour_model = (bands, spec.bands) == (1, 3)
    if pixels.dtype != spec.dtype or not (bands == spec.bands or is_grey_for_colour_model):
        raise UnreadableImage(
            f"{name}: has {bands} band(s) of {given}, but the model takes {spec.bands} of {spec.dtype}"
        )
    return np.where(np.isfinite(pixels), pixels, spec.fill[:bands]) if pixels.dtype.kind == "f" else pixels


def map_bands(function: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """Apply an OpenCV function to (H, W, C) pixels with any number of bands, a few bands at a time."""
    starts = range(0, pixels.shape[2], _OPENCV_MAX_BANDS)
    groups = [np.atleast_3d(function(pixels[..., start : start + _OPENCV_MAX_BANDS])) for start in starts]
    return groups[0] if len(groups) == 1 else np.concatenate(groups, 2)


def rescale(pixels: np.ndarray, scale: float) -> np.ndarray:
    """Scale both axes by exactly `scale` about the top-left corner, without aliasing."""
    if scale == 1:
        return pixels
    if min(pixels.shape[:2]) * scale < 1:
        return pixels[:1, :1]
    import cv2

    method = cv2.INTER_AREA if scale < _AREA_INTERPOLATION_BELOW else cv2.INTER_LINEAR
    return map_bands(
        lambda bands: cv2.resize(bands, None, fx=scale, fy=scale, interpolation=method), to_supported_dtype(pixels)
    )


def with_all_bands(pixels: np.ndarray, spec: InputSpec) -> np.ndarray:
    """Repeat a grey image's one band for a colour model."""
    if pixels.shape[2] == spec.bands:
        return pixels
    import cv2

    return cv2.merge([pixels] * spec.bands)


def letterbox(pixels: np.ndarray, spec: InputSpec, fixed_size: Size | None) -> np.ndarray:
    """(H, W, C) with all the model's bands, padded right and below. An array that already fits is not copied.

    The result has `fixed_size`, or without one the next size that the network's strides divide.
    """
    pixels = with_all_bands(pixels, spec)
    width, height = Size.of(pixels)
    size = fixed_size or Size(spec.padded(width), spec.padded(height))
    if size == (width, height):
        return pixels if pixels.flags.carray else pixels.copy()
    canvas, padding = np.empty((size.height, size.width, spec.bands), pixels.dtype), _padding_row(spec, size.width)
    canvas[:height, :width] = pixels
    canvas[:height, width:] = padding[width:]
    canvas[height:] = padding
    return canvas


@lru_cache(16)
def _padding_row(spec: InputSpec, width: int) -> np.ndarray:
    """Copying whole rows is many times as fast as broadcasting one pixel."""
    return np.tile(spec.fill, (width, 1))
