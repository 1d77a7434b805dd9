"""Summaries of a precision-recall curve. `outcomes` is always a run of detections, best first."""

import numpy as np

from odtk.metrics.matching import EXCUSED, RIGHT

COCO_RECALLS = np.linspace(0, 1, 101)
VOC07_RECALLS = np.arange(0, 1.1, 0.1)  # with the rounding errors that the reference code has
_NEUTRAL_THRESHOLD = 0.5


def envelope(outcomes: np.ndarray) -> np.ndarray:
    """At each right detection, the best precision reached from there on."""
    places = np.flatnonzero(outcomes[outcomes != EXCUSED] == RIGHT)
    precision = np.arange(1, len(places) + 1) / (places + 1)
    return np.maximum.accumulate(precision[::-1])[::-1]


def sampled_ap(precision: np.ndarray, objects: int, recalls: np.ndarray) -> float:
    """The mean of an envelope at these recalls, with 0 for those never reached."""
    places = np.searchsorted(np.arange(1, len(precision) + 1) / objects, recalls)
    return float(precision[places[places < len(precision)]].sum() / len(recalls))


def best_threshold(outcomes: np.ndarray, scores: np.ndarray, objects: int) -> float:
    """The highest of the scores that give the best F1 when every detection with at least that score is kept."""
    f1 = 2 * np.cumsum(outcomes == RIGHT) / np.maximum(np.cumsum(outcomes != EXCUSED) + objects, 1)
    f1[:-1][scores[:-1] == scores[1:]] = 0  # no threshold parts equal scores
    return float(scores[f1.argmax()]) if f1.any() else _NEUTRAL_THRESHOLD
