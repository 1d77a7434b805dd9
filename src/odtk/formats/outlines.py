"""Polygons and run-length masks, reduced to the smallest rectangles around them."""

import math
from collections.abc import Sequence

import numpy as np

from odtk import geometry
from odtk.errors import OdtkError

_SKEW_WEIGHT = 10  # in clipping, one degree of error weighs as much as the loss of a third of the box


def fit_outlines(outlines: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Boxes (N, 5) around outlines of (K, 2) points each, and the outlines of four points as (N, 4, 2), else NaN."""
    boxes, quads = np.full((len(outlines), 5), np.nan), np.full((len(outlines), 4, 2), np.nan)
    for row, points in enumerate(outlines):
        if len(points) == 4 or (len(points) == 5 and (points[0] == points[4]).all()):
            quads[row] = points[:4]
        elif len(points) and np.isfinite(points).all():
            boxes[row] = geometry.min_rectangle(points)
    four = np.isfinite(quads).all((1, 2))
    boxes[four] = fit_quads(quads[four])
    return boxes, quads


def fit_quads(quads: np.ndarray) -> np.ndarray:
    """Boxes (N, 5) around quadrilaterals (N, 4, 2). One with a corner that is not finite gives NaN."""
    boxes = np.full((len(quads), 5), np.nan)
    if (finite := np.isfinite(quads).all((1, 2))).any():
        boxes[finite] = geometry.from_corners(quads[finite])
    return boxes


def unpack_counts(text: str) -> np.ndarray:
    """COCO's compressed run lengths: signed numbers in groups of five bits, later ones as differences."""
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    last = np.flatnonzero(codes & 32 == 0)
    if not len(last) or last[-1] != len(codes) - 1 or np.diff(last, prepend=-1).max() > 12:
        raise OdtkError("the mask's counts are damaged")
    first = np.r_[0, last[:-1] + 1]
    shifts = 5 * (np.arange(len(codes)) - np.repeat(first, last - first + 1))
    counts = np.add.reduceat((codes & 31) << shifts, first) - ((codes[last] & 16) << (shifts[last] + 1))
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts


def run_outline(counts: Sequence[float] | np.ndarray, length: float, lines: float) -> np.ndarray:
    """Points (line, place along it) with the same hull as a mask's pixels. Runs alternate, background first.

    The mask is never drawn, so the work does not depend on the size that the file claims for it.
    """
    counts = np.asarray(counts, np.float64)
    if not (length > 0 and (counts >= 0).all() and counts.sum() <= length * lines < math.inf):
        raise OdtkError("the mask's counts do not fit its size")
    ends, filled = counts.cumsum()[1::2], counts[1::2]
    first, last = (ends - filled)[filled > 0], ends[filled > 0] - 1
    wraps = first // length < last // length
    pixels = np.r_[first, last, (first[wraps] // length + 1) * length, last[wraps] // length * length]
    pixels = np.r_[pixels, pixels[2 * len(first) :] - 1]
    return pixel_corners(np.stack(np.divmod(pixels, length), 1))


def as_points(values: Sequence[float] | np.ndarray) -> np.ndarray:
    """x1, y1, x2, y2... as (K, 2)."""
    if len(values) % 2:
        raise OdtkError("expected pairs of x and y")
    return np.array(values, np.float64).reshape(-1, 2)


def is_axis_aligned_rectangle(points: np.ndarray) -> bool:
    return len(set(points[:, 0].tolist())) == len(set(points[:, 1].tolist())) == 2


def pixel_corners(pixels: np.ndarray) -> np.ndarray:
    """The four corners of each pixel in (N, 2), so that a box around them covers whole pixels."""
    return (pixels[:, None] + np.array([(0.0, 0), (1, 0), (1, 1), (0, 1)])).reshape(-1, 2)


def corners_of(boxes: np.ndarray, quads: np.ndarray | None) -> np.ndarray:
    """The corners (N, 4, 2) to write: those that were labelled, wherever they still belong to the box."""
    corners = geometry.to_corners(boxes)
    if quads is not None:
        same = np.abs(geometry.to_corners(np.nan_to_num(fit_quads(quads))) - corners).max((1, 2)) < 0.01
        same &= np.isfinite(quads).all((1, 2))
        corners[same] = quads[same]
    return corners


def clip_corners(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Move corners (N, 4, 2) into images of `sizes` (N, 1, 2), while changing the rectangle around them least.

    Moving a corner straight to the border would skew the box. So it is also tried along each of its two sides.
    """
    rows = np.flatnonzero(((corners < 0) | (corners > sizes)).any((1, 2)))
    if not len(rows):
        return corners
    quads, limits = corners[rows], sizes[rows]
    clamped = quads.clip(0, limits)
    candidates = [clamped]
    for neighbours in ([1, 0, 3, 2], [3, 2, 1, 0]):
        sides = quads[:, neighbours] - quads
        steps = np.divide(clamped - quads, sides, out=np.zeros_like(sides), where=sides != 0)
        candidates.append((quads + steps.clip(0, 1).max(2, keepdims=True) * sides).clip(0, limits))
    fitted, box = geometry.from_corners(np.stack(candidates)), geometry.from_corners(quads)
    skew = np.abs(np.sin(2 * (fitted[..., 4] - box[:, 4])))
    lost = 1 - fitted[..., 2] * fitted[..., 3] / np.maximum(box[:, 2] * box[:, 3], 1e-9)
    best = (np.abs(lost) + _SKEW_WEIGHT * skew).argmin(0)
    result = corners.copy()
    result[rows] = np.stack(candidates)[best, np.arange(len(rows))]
    return result
