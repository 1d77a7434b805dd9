"""Bringing an image to a model's bands and scale, the same way in training and in every runtime."""

import cv2
import numpy as np

from odtk.errors import OdtkError
from odtk.spec import InputSpec


def check_pixels(pixels: np.ndarray, spec: InputSpec, name: object) -> np.ndarray:
    """Return the image as (H, W, C), with the model's bands or else grey, or say why the model cannot take it."""
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise OdtkError(f"{name}: expected pixels of shape (height, width, bands), not {pixels.shape}")
    pixels = np.atleast_3d(pixels)
    bands = pixels.shape[2]
    if pixels.dtype != spec.dtype or bands not in (spec.bands, 1 if spec.bands == 3 else None):
        raise OdtkError(
            f"{name}: has {bands} band(s) of {pixels.dtype}, but the model takes {spec.bands} of {spec.dtype}"
        )
    return np.where(np.isfinite(pixels), pixels, spec.fill[:bands]) if pixels.dtype.kind == "f" else pixels


def rescale(pixels: np.ndarray, scale: float) -> np.ndarray:
    """Scale both axes by exactly `scale` about the top-left corner, without aliasing."""
    if scale == 1:
        return pixels
    if min(pixels.shape[:2]) * scale < 1:
        return pixels[:1, :1]
    groups = [pixels[..., start : start + 4] for start in range(0, pixels.shape[2], 4)]  # OpenCV's limit
    method = cv2.INTER_AREA if scale < 0.75 else cv2.INTER_LINEAR
    scaled = [np.atleast_3d(cv2.resize(group, None, fx=scale, fy=scale, interpolation=method)) for group in groups]
    return scaled[0] if len(scaled) == 1 else np.concatenate(scaled, 2)


def with_all_bands(pixels: np.ndarray, spec: InputSpec) -> np.ndarray:
    """Repeat a grey image's one band for a colour model."""
    return pixels if pixels.shape[2] == spec.bands else cv2.merge([pixels] * spec.bands)
