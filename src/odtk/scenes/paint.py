"""Painting on a canvas: an (H, W, 3) float32 array of RGB in 0..255.

A sprite is an (H, W, 4) float32 array of colour times opacity, then opacity. Its front is on the right.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np


def paste(canvas: np.ndarray, sprite: np.ndarray, box: Sequence[float] | np.ndarray) -> None:
    """Paint a sprite so that its edges fall exactly on those of the box (cx, cy, w, h, theta)."""
    cx, cy, w, h, theta = map(float, box)
    cos, sin = math.cos(theta), math.sin(theta)
    reach_x, reach_y = (abs(w * cos) + abs(h * sin)) / 2 + 1, (abs(w * sin) + abs(h * cos)) / 2 + 1
    left, right = max(int(cx - reach_x), 0), min(int(cx + reach_x) + 1, canvas.shape[1])
    top, bottom = max(int(cy - reach_y), 0), min(int(cy + reach_y) + 1, canvas.shape[0])
    if left >= right or top >= bottom:
        return
    columns, rows = math.ceil(w), math.ceil(h)
    small = cv2.resize(sprite, (columns, rows), interpolation=cv2.INTER_AREA)
    rotation = np.array([[cos, -sin], [sin, cos]]) * (w / columns, h / rows)
    shift = (cx - left - 0.5, cy - top - 0.5) - rotation @ ((columns - 1) / 2, (rows - 1) / 2)
    layer = cv2.warpAffine(small, np.column_stack([rotation, shift]), (right - left, bottom - top))
    patch = canvas[top:bottom, left:right]
    patch *= cv2.cvtColor(1 - layer[..., 3], cv2.COLOR_GRAY2RGB)
    patch += cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB)


def flat(colour: Sequence[float], opacity: float = 1.0) -> np.ndarray:
    """A sprite of one colour."""
    return np.array([[[*colour, 1]]], np.float32) * np.float32(opacity)


def smooth_noise(rng: np.random.Generator, height: int, width: int, cell: int) -> np.ndarray:
    """(height, width) smooth noise of deviation about 1, with blotches `cell` pixels across."""
    coarse = rng.standard_normal((height // cell + 2, width // cell + 2), np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def to_pixels(canvas: np.ndarray) -> np.ndarray:
    """The canvas as uint8."""
    return (canvas + np.float32(0.5)).clip(0, 255).astype(np.uint8)
