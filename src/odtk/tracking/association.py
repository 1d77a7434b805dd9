"""Matching tracks with detections by rotated IoU."""

from typing import NamedTuple

import numpy as np

from odtk.detections import Detections
from odtk.geometry import paired_iou
from odtk.geometry.spatial_index import nearby_pairs

_MIN_BUFFERED_IOU = 0.2  # for a high-score detection of the track's own class
_MIN_IOU = 0.4  # for any other detection

# Weights in the order of matching. A detection that a track overlaps comes before one that only its buffer reaches.
_BUFFERED_IOU_WEIGHT = 0.2
_OTHER_CLASS_WEIGHT = 0.8
_LOW_SCORE_WEIGHT = 0.6


class PredictedBoxes(NamedTuple):
    """Where the tracks are expected in this frame."""

    boxes: np.ndarray  # (N, 5)
    labels: np.ndarray
    buffers: np.ndarray  # pixels to add on each side, so that a fast or long-hidden object is still found
    priorities: np.ndarray  # from 0 to 1: where tracks compete for a detection, their IoUs are weighted by these


def _buffered(boxes: np.ndarray, buffers: np.ndarray) -> np.ndarray:
    return boxes + buffers[:, None] * (0, 0, 2, 2, 0)


def associate(predicted: PredictedBoxes, found: Detections, high_score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `predicted` and of `found` that belong together: one to one, chosen greedily, best first.

    The buffered IoU is that of a track's box and a detection's after both are enlarged by the track's buffer.
    """
    reach = _buffered(predicted.boxes, 2 * predicted.buffers)
    tracks, rows, _ = nearby_pairs(reach, np.zeros(len(reach), np.int64), found.boxes, np.zeros(len(found), np.int64))
    a, b, buffers = predicted.boxes[tracks], found.boxes[rows], predicted.buffers[tracks]
    iou, buffered_iou = paired_iou(a, b), paired_iou(_buffered(a, buffers), _buffered(b, buffers))
    same_class = predicted.labels[tracks] == found.labels[rows]
    allowed = np.where(high_score[rows] & same_class, buffered_iou >= _MIN_BUFFERED_IOU, iou >= _MIN_IOU)

    affinity = (iou + _BUFFERED_IOU_WEIGHT * buffered_iou) * predicted.priorities[tracks]
    affinity *= np.where(same_class, 1, _OTHER_CLASS_WEIGHT)
    affinity *= np.where(high_score[rows], 1, _LOW_SCORE_WEIGHT)
    order = np.flatnonzero(allowed)[np.argsort(-affinity[allowed], kind="stable")]
    matches: dict[int, int] = {}
    used = set()
    for track, row in zip(tracks[order].tolist(), rows[order].tolist(), strict=True):
        if track not in matches and row not in used:
            matches[track] = row
            used.add(row)
    return np.array(list(matches), np.int64), np.array(list(matches.values()), np.int64)
