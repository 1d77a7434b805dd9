"""Deciding which detections are true positives, by COCO's rule and by the PASCAL VOC rule that DOTA uses.

All rules are applied in one pass. So a flag such as "true positive" is an integer with one bit for each rule: bits 0
to 9 for COCO's IoU thresholds 0.5, 0.55, ... 0.95, and then VOC_BIT.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from odtk.geometry._kernels.cpu_nms import best_first
from odtk.geometry._kernels.jit import inline, kernel
from odtk.geometry.spatial_index import nearby_pairs
from odtk.labels import LabelSet
from odtk.metrics.align import aligned, with_ignored_regions_in_every_class

IOU50_BIT, IOU75_BIT, VOC_BIT = 0, 5, 10
_VOC_IOU = 0.5
_IOU_TOLERANCE = 1e-11  # whole-pixel boxes often have an IoU that lies exactly on a threshold, or equals another


@inline
def intersection_area(iou: float, area: float, other_area: float) -> float:
    return iou / (1 + iou) * (area + other_area)


@inline
def _coco_bits(iou: float) -> int:
    """The bits of the thresholds that an IoU reaches. They are the twentieths from 10/20 to 19/20."""
    reached = min(max(int((iou + _IOU_TOLERANCE) * 20) - 9, 0), VOC_BIT)
    return (1 << reached) - 1


@kernel
def _prepare_pairs(pairs: tuple, areas: tuple, crowd: np.ndarray, counts: np.ndarray) -> None:
    """Count detection i's pairs in counts[i + 1]. For a crowd, replace the IoU by intersection over detection area."""
    detections, truth_rows, iou = pairs
    detection_areas, truth_areas = areas
    for pair in range(len(detections)):
        counts[detections[pair] + 1] += 1
        if crowd[truth_rows[pair]] and iou[pair] > 0:
            area = detection_areas[detections[pair]]
            iou[pair] = intersection_area(iou[pair], area, truth_areas[truth_rows[pair]]) / area


@kernel
def _match(ranking: np.ndarray, starts: np.ndarray, pairs: tuple, flags: tuple, out: tuple) -> None:
    """Greedy matching, best detection first, under every rule at once."""
    _, truth_rows, iou = pairs
    crowd, counted = flags
    true_positive, ignored, matched_rows, taken = out
    for detection in ranking:
        # COCO prefers a counted object to an ignored one, then the higher IoU, then the later row. An object may be
        # taken at some thresholds and free at others, so repeat until no more thresholds find a match.
        matched_bits = 0
        while True:
            best, best_bits = (False, 0.0, -1), 0
            for pair in range(starts[detection], starts[detection + 1]):
                row = truth_rows[pair]
                bits = _coco_bits(iou[pair]) & ~matched_bits & ~taken[row]
                if bits:
                    choice = counted[row], np.rint(iou[pair] / _IOU_TOLERANCE), int(row)
                    if choice > best:
                        best, best_bits = choice, bits
            if not best_bits:
                break
            row = best[2]
            matched_bits |= best_bits
            taken[row] |= 0 if crowd[row] else best_bits
            (true_positive if counted[row] else ignored)[detection] |= best_bits
            if best_bits >> IOU50_BIT & 1:
                matched_rows[detection] = row

        # VOC tries only the object that overlaps most, or the earliest of equals, and needs more than its threshold.
        closest, in_crowd, bit = (0.0, 0), False, 1 << VOC_BIT
        for pair in range(starts[detection], starts[detection + 1]):
            if iou[pair] > _VOC_IOU + _IOU_TOLERANCE:
                candidate = np.rint(iou[pair] / _IOU_TOLERANCE), -int(truth_rows[pair])
                if crowd[truth_rows[pair]]:
                    in_crowd = True
                elif candidate > closest:
                    closest = candidate
        overlaps, row = closest[0] > 0, -closest[1]
        if overlaps and counted[row] and not taken[row] & bit:
            taken[row] |= bit
            true_positive[detection] |= bit
        elif in_crowd or (overlaps and not counted[row]):
            ignored[detection] |= bit


def _rankings(found: LabelSet, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, best first: overall, grouped by class, and grouped by image.

    As in pycocotools, equal scores are ordered by image id and then by row.
    """
    ids = [(isinstance(image.id, str), image.id) for image in found.images]
    image_ranks = np.argsort(np.array(sorted(range(len(ids)), key=ids.__getitem__), np.int64))
    rows = np.argsort(image_ranks[found.image_index], kind="stable")
    ranking = rows[best_first(scores[rows])]

    def grouped_by(keys: np.ndarray, count: int) -> np.ndarray:
        small_keys = keys.astype(np.min_scalar_type(count))  # NumPy sorts up to 16 bits by radix, which is faster
        return ranking[np.argsort(small_keys[ranking], kind="stable")]

    return ranking, grouped_by(found.labels, len(found.categories)), grouped_by(found.image_index, len(ids))


class Matches:
    """True objects and detections, their overlaps within each image and class, and what each detection matched.

    `groups` and `areas` are each a pair of arrays: one for the detections, and one for the true objects.
    """

    def __init__(self, truth: LabelSet, found: LabelSet) -> None:
        truth = with_ignored_regions_in_every_class(truth)
        found = aligned(truth, found)
        classes = len(found.categories)
        self.truth, self.found = truth, found
        self.scores = np.array([] if found.scores is None else found.scores, float)
        self.counted = ~(truth.crowd | truth.ignore)  # the objects that have to be found
        with ThreadPoolExecutor(1) as pool:
            sorting = pool.submit(_rankings, found, self.scores)
            self.groups = tuple(each.image_index.astype(np.int64) * classes + each.labels for each in (found, truth))
            self.pairs = nearby_pairs(found.boxes, self.groups[0], truth.boxes, self.groups[1])
        self.ranking, self.ranking_by_class, ranking_by_image = sorting.result()
        self.object_counts = np.bincount(truth.labels[self.counted], minlength=classes)
        self.detection_counts = np.bincount(found.labels, minlength=classes)
        self.areas = tuple(np.multiply(each.boxes[:, 2], each.boxes[:, 3], dtype=float) for each in (found, truth))

        crowd, pair_counts = truth.crowd.copy(), np.zeros(len(found) + 1, np.int32)
        _prepare_pairs(tuple(self.pairs), self.areas, crowd, pair_counts)
        self.starts = pair_counts.cumsum(dtype=np.int32)  # detection i has the pairs from starts[i] to starts[i + 1]
        self.true_positive, self.ignored = np.zeros((2, len(found)), np.int16)  # what is neither is a false positive
        self.matched_rows = np.zeros(len(found), np.int32)  # each detection's true object at IoU 0.5, if it has one
        out = self.true_positive, self.ignored, self.matched_rows, np.zeros(len(truth), np.int16)
        _match(ranking_by_image, self.starts, tuple(self.pairs), (crowd, self.counted), out)
