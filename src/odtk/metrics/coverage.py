"""How well the detections cover each true object."""

import numpy as np

from odtk.geometry._kernels.jit import kernel
from odtk.metrics.matching import Comparison, shared_area


@kernel
def _cover(starts: np.ndarray, pairs: tuple, areas: tuple, counted: np.ndarray, kept: np.ndarray, out: tuple) -> None:
    _, second, iou = pairs
    best_iou, claimed_iou, right_area = out
    for found in range(len(kept)):
        highest, claim = 0.0, 0
        for pair in range(starts[found], starts[found + 1]):
            row = second[pair]
            best_iou[row] = max(best_iou[row], iou[pair])
            if counted[row] and iou[pair] > highest:
                highest, claim = iou[pair], row
        if highest > 0 and kept[found] and highest > claimed_iou[claim]:
            claimed_iou[claim], right_area[claim] = highest, shared_area(highest, areas[0][found], areas[1][claim])


def coverage(comparison: Comparison, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each true object: its highest IoU with any detection, and the area it shares with its own.

    Each kept detection claims the object that it overlaps most, and an object's own detection is its best claim.
    """
    best_iou, _, right_area = out = tuple(np.zeros((3, len(comparison.truth))))
    _cover(comparison.starts, tuple(comparison.pairs), comparison.areas, comparison.counted, kept, out)
    return best_iou, right_area
