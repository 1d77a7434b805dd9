"""Random affine transforms and colour jitter. Each is a matrix, so pixels are resampled once and labels are exact."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from odtk.images import Window
from odtk.images.preprocess import with_all_bands
from odtk.spec import InputSpec, Size

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)
_MAX_DEVIATIONS = 2  # colour jitter is clipped at this many standard deviations
_WARP_BANDS = 4  # the most that OpenCV warps at once


@dataclass(frozen=True)
class Augmentation:
    mirror: bool = True
    rotate90_ratio: float = 0.0  # of the samples, which are rotated by a random multiple of 90 degrees
    free_rotation_ratio: float = 0.0  # of the samples, which are rotated by an angle from `rotation_range`
    rotation_range: tuple[float, float] = (-180.0, 180.0)  # degrees, clockwise
    zoom: float = 1.0  # up to this factor, in or out
    short_sides: tuple[int, int] | None = None  # instead of `zoom`: scale the image's short side into this range
    brightness: float = 0.0  # this and the next three are standard deviations
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0  # 1 is the whole colour wheel
    mixing_ratio: float = 0.0  # of the samples, which get mixup once it has ramped up. As many again get mosaic

    @property
    def rotates(self) -> bool:
        return bool(self.rotate90_ratio or self.free_rotation_ratio)

    def random_rotation(self, rng: np.random.Generator) -> np.ndarray:
        """A 2 x 2 rotation, mirrored or not."""
        right_angles = rng.integers(4) if rng.random() < self.rotate90_ratio else 0
        angle = math.radians(rng.uniform(*self.rotation_range)) if rng.random() < self.free_rotation_ratio else 0.0
        cos, sin = math.cos(angle), math.sin(angle)
        for _ in range(right_angles):  # exact, as adding to the angle would not be
            cos, sin = -sin, cos
        flip = -1 if self.mirror and rng.random() < 0.5 else 1
        return np.array([[cos * flip, -sin], [sin * flip, cos]])

    def random_colour_jitter(self, rng: np.random.Generator, spec: InputSpec) -> np.ndarray:
        """A (bands, bands + 1) affine map of pixel values."""
        deviations = self.brightness, self.contrast, self.saturation, self.hue
        drawn = rng.normal(size=4).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS) * deviations
        brightness, contrast, saturation, hue = drawn.tolist()
        linear = np.eye(spec.bands)
        if spec.bands == 3:
            cos, sin = (math.exp(saturation) * f(2 * math.pi * hue) for f in (math.cos, math.sin))
            linear = _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _TO_YIQ
        shift = np.array(spec.mean) * (1 - math.exp(contrast))  # contrast leaves the mean colour as it is
        return np.column_stack([linear * math.exp(contrast), shift]) * math.exp(brightness)


_STANDARD = Augmentation(zoom=1.5, brightness=0.15, contrast=0.08, saturation=0.2, hue=0.01, mixing_ratio=0.25)
PRESETS = {
    "overhead": replace(_STANDARD, rotate90_ratio=1, free_rotation_ratio=0.3),
    "level": _STANDARD,
    "upright": replace(_STANDARD, mirror=False, free_rotation_ratio=0.5, rotation_range=(-10, 10)),
    "nvidia": Augmentation(brightness=0.002, contrast=0.002, saturation=0.002, hue=0.0002),
}


def source_window(affine: np.ndarray, canvas: Size, image: Size) -> Window:
    """The part of an image, never empty, that `warp` needs for a canvas. OpenCV cannot address a whole orthophoto."""
    linear, shift = affine[:, :2], affine[:, 2]
    corners = (np.array([(0, 0), (canvas.width, 0), canvas, (0, canvas.height)]) - shift) @ np.linalg.inv(linear).T
    limit = np.array(image)
    start = (corners.min(0) - 2).clip(0, limit - 1).astype(int)  # with a margin for interpolation
    end = (corners.max(0) + 3).clip(start + 1, limit).astype(int)
    return Window(*start.tolist(), *(end - start).tolist())


def warp(pixels: np.ndarray, window: Window, affine: np.ndarray, canvas: Size, spec: InputSpec) -> np.ndarray:
    """Draw the pixels of an image's window on a canvas of padding. `affine` (2 x 3) moves the whole image."""
    linear, shift = affine[:, :2], affine[:, 2]
    first_centre = np.array([window.left, window.top]) + 0.5  # OpenCV has pixel centres at whole numbers
    opencv_affine = np.column_stack([linear, shift + linear @ first_centre - 0.5])
    pixels, fill = with_all_bands(pixels, spec), spec.fill.tolist()
    groups = [slice(first, first + _WARP_BANDS) for first in range(0, spec.bands, _WARP_BANDS)]
    warped = [cv2.warpAffine(pixels[..., bands], opencv_affine, canvas, borderValue=fill[bands]) for bands in groups]
    return np.dstack(warped) if len(warped) > 1 else np.atleast_3d(warped[0])
