"""Pairing tracks with detections by rotated IoU."""

import numpy as np

from odtk.geometry import paired_iou
from odtk.metrics.pairs import nearby_pairs

_LEAST_GROWN_IOU = 0.2
_LEAST_DOUBTFUL_IOU = 0.4  # for a weak detection, or one of another class


def _grown(boxes: np.ndarray, margins: np.ndarray) -> np.ndarray:
    return boxes + margins[:, None] * (0, 0, 2, 2, 0)


def associate(
    expected: np.ndarray,
    margins: np.ndarray,
    trust: np.ndarray,
    labels: np.ndarray,
    seen: np.ndarray,
    seen_labels: np.ndarray,
    strong: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `expected` and of `seen` that go together, one to one, taking the likeliest pairs first.

    Both boxes of a pair are grown by the track's margin, so that a fast or long-hidden object is still found.
    `trust`, up to 1, weighs each track's claims. A weak detection, or one of another class, must fit well.
    """
    one_group = np.zeros(len(expected), np.int64), np.zeros(len(seen), np.int64)
    tracks, rows, _ = nearby_pairs(_grown(expected, 2 * margins), one_group[0], seen, one_group[1])
    a, b, margins = expected[tracks], seen[rows], margins[tracks]
    iou, grown_iou = paired_iou(a, b), paired_iou(_grown(a, margins), _grown(b, margins))
    same_class = labels[tracks] == seen_labels[rows]
    allowed = np.where(strong[rows] & same_class, grown_iou >= _LEAST_GROWN_IOU, iou >= _LEAST_DOUBTFUL_IOU)
    # A detection that the track overlaps comes before one that it only reaches.
    merit = (iou + 0.2 * grown_iou) * trust[tracks] * np.where(same_class, 1, 0.8) * np.where(strong[rows], 1, 0.6)
    order = np.flatnonzero(allowed)[np.argsort(-merit[allowed], kind="stable")]
    chosen: dict[int, int] = {}
    used = set()
    for track, row in zip(tracks[order].tolist(), rows[order].tolist(), strict=True):
        if track not in chosen and row not in used:
            chosen[track] = row
            used.add(row)
    return np.array(list(chosen), np.int64), np.array(list(chosen.values()), np.int64)
