"""How well the detections cover each true object, for mean IoU and the pixel metrics."""

import numpy as np

from odtk.geometry._kernels.jit import kernel
from odtk.metrics.matching import Matches, intersection_area


@kernel
def _cover(starts: np.ndarray, pairs: tuple, areas: tuple, counted: np.ndarray, kept: np.ndarray, out: tuple) -> None:
    _, truth_rows, iou = pairs
    detection_areas, truth_areas = areas
    best_iou, assigned_iou, covered_area = out
    for detection in range(len(kept)):
        highest, closest = 0.0, 0
        for pair in range(starts[detection], starts[detection + 1]):
            row = truth_rows[pair]
            best_iou[row] = max(best_iou[row], iou[pair])
            if counted[row] and iou[pair] > highest:
                highest, closest = iou[pair], row
        if highest > 0 and kept[detection] and highest > assigned_iou[closest]:
            assigned_iou[closest] = highest
            covered_area[closest] = intersection_area(highest, detection_areas[detection], truth_areas[closest])


def coverage(matches: Matches, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each true object, its highest IoU with any detection, and its intersection with the one assigned to it.

    Each kept detection goes to the object that it overlaps most, and each object is assigned the best of those.
    """
    best_iou, _, covered_area = out = tuple(np.zeros((3, len(matches.truth))))
    _cover(matches.starts, tuple(matches.pairs), matches.areas, matches.counted, kept, out)
    return best_iou, covered_area
