"""Precision-recall curves: the area under them, and the score threshold with the best F1."""

import numpy as np

from odtk.geometry._kernels.jit import kernel
from odtk.metrics.matching import IOU50_BIT, IOU75_BIT, VOC_BIT, Matches

_COCO_RECALLS = np.linspace(0, 1, 101)
_VOC07_RECALLS = np.arange(0, 1.1, 0.1)  # with the rounding errors that the reference code has
_THRESHOLD_WITHOUT_MATCHES = 0.5


@kernel
def _average_precisions(
    flags: tuple, detections: np.ndarray, objects: np.ndarray, ranks: np.ndarray, out: np.ndarray
) -> None:
    """Set out[class, bit] to the AP at sampled recalls under each rule, and the last column to VOC's whole area.

    `flags` are sorted by class and then by score. `ranks` is scratch space for the rank of each true positive.
    """
    stop = 0
    for label in range(len(objects)):
        start, stop = stop, stop + detections[label]
        true_positive, ignored = flags[0][start:stop], flags[1][start:stop]
        for bit in range(VOC_BIT + 1):
            total = rank = 0
            for row in range(len(true_positive)):  # without branches, which the CPU could not predict
                rank += ~ignored[row] >> bit & 1
                ranks[np.uint64(total)] = rank
                total += true_positive[row] >> bit & 1
            recalls = _VOC07_RECALLS if bit == VOC_BIT else _COCO_RECALLS
            sample, precision, sampled_sum, whole_sum = len(recalls) - 1, 0.0, 0.0, 0.0
            while sample >= 0 and recalls[sample] > total / objects[label]:
                sample -= 1
            for index in range(total - 1, -1, -1):
                precision = max(precision, (index + 1) / ranks[index])  # interpolated: the best from this recall on
                whole_sum += precision
                while sample >= 0 and (index == 0 or recalls[sample] > index / objects[label]):
                    sampled_sum += precision
                    sample -= 1
            out[label, bit], out[label, bit + 1] = sampled_sum / len(recalls), whole_sum / objects[label]


def class_aps(matches: Matches) -> dict[str, np.ndarray]:
    """Each kind of AP for each class. It is NaN for a class with no true objects."""
    flags = matches.true_positive[matches.ranking_by_class], matches.ignored[matches.ranking_by_class]
    aps, ranks = np.empty((len(matches.object_counts), VOC_BIT + 2)), np.empty(len(matches.found), np.int32)
    _average_precisions(flags, matches.detection_counts, matches.object_counts, ranks, aps)
    aps[matches.object_counts == 0] = np.nan
    return {
        "ap": aps[:, :VOC_BIT].mean(1),
        "ap50": aps[:, IOU50_BIT],
        "ap75": aps[:, IOU75_BIT],
        "voc07": aps[:, VOC_BIT],
        "voc12": aps[:, VOC_BIT + 1],
    }


@kernel
def _best_f1_score(
    ranking: np.ndarray, scores: np.ndarray, true_positive: np.ndarray, ignored: np.ndarray, objects: int
) -> float:
    best_f1, threshold, true_positives, kept = 0.0, _THRESHOLD_WITHOUT_MATCHES, 0, 0
    for rank, row in enumerate(ranking):
        true_positives += true_positive[row] >> IOU50_BIT & 1
        kept += ~ignored[row] >> IOU50_BIT & 1
        f1 = 2 * true_positives / (kept + objects)
        # A threshold cannot separate detections that have equal scores.
        if f1 > best_f1 and (rank + 1 == len(ranking) or scores[ranking[rank + 1]] != scores[row]):
            best_f1, threshold = f1, scores[row]
    return threshold


def best_threshold(matches: Matches) -> float:
    """The highest of the scores that give the best F1 when every detection with at least that score is kept."""
    objects = int(matches.object_counts.sum())
    return _best_f1_score(matches.ranking, matches.scores, matches.true_positive, matches.ignored, objects)
