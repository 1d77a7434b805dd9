"""Random changes of pose and colour. Each is one matrix, so pixels are resampled once and labels move exactly."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from odtk.images.preprocess import with_all_bands
from odtk.spec import InputSpec

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.linalg.inv(_TO_YIQ)


@dataclass(frozen=True)
class Augmentation:
    mirror: bool = True
    quarter_turns: float = 0.0  # the share of samples given a random quarter turn
    free_turns: float = 0.0  # the share turned by an angle from `turn_range`
    turn_range: tuple[float, float] = (-180.0, 180.0)  # degrees, clockwise
    zoom: float = 1.0  # up to this factor, in or out
    short_sides: tuple[int, int] | None = None  # instead of `zoom`: scale the image's short side into this range
    brightness: float = 0.0  # this and the next three are standard deviations
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0  # in whole turns
    mixing: float = 0.0  # the share of samples that come to be blended with another, and the share spliced

    def pose(self, rng: np.random.Generator) -> np.ndarray:
        """A 2 x 2 turn, mirrored or not."""
        quarters = rng.integers(4) if rng.random() < self.quarter_turns else 0
        angle = math.radians(rng.uniform(*self.turn_range)) if rng.random() < self.free_turns else 0.0
        cos, sin = math.cos(angle), math.sin(angle)
        for _ in range(quarters):
            cos, sin = -sin, cos
        hand = -1 if self.mirror and rng.random() < 0.5 else 1
        return np.array([[cos * hand, -sin], [sin * hand, cos]])

    def tint(self, rng: np.random.Generator, spec: InputSpec) -> np.ndarray:
        """A (bands, bands + 1) affine map of pixel values."""
        spreads = self.brightness, self.contrast, self.saturation, self.hue
        brightness, contrast, saturation, hue = (rng.normal(size=4).clip(-2, 2) * spreads).tolist()
        mixing = np.eye(spec.bands)
        if spec.bands == 3:
            cos, sin = (math.exp(saturation) * f(2 * math.pi * hue) for f in (math.cos, math.sin))
            mixing = _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _TO_YIQ
        shift = np.array(spec.mean) * (1 - math.exp(contrast))
        return np.column_stack([mixing * math.exp(contrast), shift]) * math.exp(brightness)


_MILD = Augmentation(zoom=1.5, brightness=0.15, contrast=0.08, saturation=0.2, hue=0.01, mixing=0.25)
PRESETS = {
    "overhead": replace(_MILD, quarter_turns=1, free_turns=0.3),
    "level": _MILD,
    "upright": replace(_MILD, mirror=False, free_turns=0.5, turn_range=(-10, 10)),
}


def warp(
    pixels: np.ndarray, matrix: np.ndarray, tint: np.ndarray, size: tuple[int, int], spec: InputSpec
) -> np.ndarray:
    """Draw an image on a canvas of (width, height), moved by a 2 x 3 matrix in our coordinates, and tinted."""
    linear, shift = matrix[:, :2], matrix[:, 2]
    corners = (np.array([(0, 0), (size[0], 0), size, (0, size[1])]) - shift) @ np.linalg.inv(linear).T
    limit = np.array(pixels.shape[1::-1])
    left, top = start = (corners.min(0) - 2).clip(0, limit - 1).astype(int)
    right, bottom = (corners.max(0) + 3).clip(start + 1, limit).astype(int)
    part = with_all_bands(pixels[top:bottom, left:right], spec)  # OpenCV cannot address a whole orthophoto
    theirs = np.column_stack([linear, shift + linear @ (start + 0.5) - 0.5])  # it has pixel centres at whole numbers
    fill = spec.fill.tolist()
    layers = [
        cv2.warpAffine(part[..., band : band + 4], theirs, size, borderValue=fill[band : band + 4])
        for band in range(0, part.shape[2], 4)
    ]
    canvas = np.dstack(layers) if len(layers) > 1 else np.atleast_3d(layers[0])
    return cv2.transform(canvas, tint)
