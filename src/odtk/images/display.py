"""Pixels of any depth and number of bands, made fit to look at."""

import numpy as np


def to_display(pixels: np.ndarray) -> np.ndarray:
    """A new (H, W, 3) uint8 array: the first three bands, or the first as grey, stretched if deeper than 8 bits."""
    pixels = np.atleast_3d(pixels)
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1]
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return pixels.copy()
    if pixels.dtype != np.uint8:
        step = max(1, int(np.sqrt(pixels.size) / 500))
        sample = pixels[::step, ::step].astype(np.float64)
        sample = sample[np.isfinite(sample)]
        low, high = np.percentile(sample, [0.5, 99.5]) if sample.size else (0, 1)
        if high <= low:  # nearly all one value
            low, high = sample.min(), sample.max()
        scaled = (pixels.astype(np.float32) - np.float32(low)) * np.float32(255 / ((high - low) or 1))
        pixels = np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)
    return pixels if pixels.shape[2] == 3 else np.dstack([pixels] * 3)
