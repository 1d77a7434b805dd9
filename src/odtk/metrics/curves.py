"""Summaries of precision-recall curves."""

import numpy as np

from odtk.geometry._kernels.jit import kernel
from odtk.metrics.matching import VOC_BIT, Comparison

_COCO_RECALLS = np.linspace(0, 1, 101)
_VOC07_RECALLS = np.arange(0, 1.1, 0.1)  # with the rounding errors that the reference code has
_NEUTRAL_THRESHOLD = 0.5


@kernel
def _areas(outcomes: tuple, detections: np.ndarray, objects: np.ndarray, curve: np.ndarray, out: np.ndarray) -> None:
    """For each class, the sampled AP under each rule, then the whole area under the last rule's curve."""
    stop = 0
    for label in range(len(objects)):
        start, stop = stop, stop + detections[label]
        right, excused = outcomes[0][start:stop], outcomes[1][start:stop]
        for rule in range(VOC_BIT + 1):
            hits = seen = 0
            for rank in range(len(right)):
                seen += ~excused[rank] >> rule & 1
                curve[np.uint64(hits)] = seen
                hits += right[rank] >> rule & 1
            recalls = _VOC07_RECALLS if rule == VOC_BIT else _COCO_RECALLS
            sample, precision, sampled, whole = len(recalls) - 1, 0.0, 0.0, 0.0
            while sample >= 0 and recalls[sample] > hits / objects[label]:
                sample -= 1
            for hit in range(hits - 1, -1, -1):
                precision = max(precision, (hit + 1) / curve[hit])  # the best from this recall on
                whole += precision
                while sample >= 0 and (hit == 0 or recalls[sample] > hit / objects[label]):
                    sampled += precision
                    sample -= 1
            out[label, rule], out[label, rule + 1] = sampled / len(recalls), whole / objects[label]


def class_aps(comparison: Comparison) -> dict[str, np.ndarray]:
    """Each kind of AP for each class; NaN for a class with no true objects."""
    outcomes = comparison.right[comparison.by_class], comparison.excused[comparison.by_class]
    areas = np.empty((len(comparison.objects), VOC_BIT + 2))
    _areas(outcomes, comparison.detections, comparison.objects, np.empty(len(comparison.found), np.int32), areas)
    areas[comparison.objects == 0] = np.nan
    coco, voc07, voc12 = areas[:, :VOC_BIT], areas[:, VOC_BIT], areas[:, VOC_BIT + 1]
    return {"ap": coco.mean(1), "ap50": coco[:, 0], "ap75": coco[:, 5], "voc07": voc07, "voc12": voc12}


@kernel
def _best_cut(ranking: np.ndarray, scores: np.ndarray, right: np.ndarray, excused: np.ndarray, objects: int) -> float:
    best, threshold, hits, seen = 0.0, _NEUTRAL_THRESHOLD, 0, 0
    for rank, row in enumerate(ranking):
        hits += right[row] & 1
        seen += ~excused[row] & 1
        f1 = 2 * hits / (seen + objects)
        if f1 > best and (rank + 1 == len(ranking) or scores[ranking[rank + 1]] != scores[row]):
            best, threshold = f1, scores[row]
    return threshold


def best_threshold(comparison: Comparison) -> float:
    """The highest of the scores that give the best F1 when every detection with at least that score is kept."""
    objects = int(comparison.objects.sum())
    return _best_cut(comparison.ranking, comparison.scores, comparison.right, comparison.excused, objects)
