"""Deciding which detections are right, by COCO's rules and by DOTA's.

An outcome is a word with a bit for each rule: bits 0 to 9 for COCO's IoU thresholds 0.5 to 0.95, then VOC_BIT.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from odtk.detections import LabelSet
from odtk.geometry._kernels.cpu_nms import best_first
from odtk.geometry._kernels.jit import inline, kernel
from odtk.metrics.align import aligned, with_shared_regions
from odtk.metrics.pairs import nearby_pairs

VOC_BIT = 10
_ROUNDING = 1e-11  # whole-pixel boxes often have an IoU that lies exactly on a threshold


@inline
def shared_area(iou: float, area: float, other_area: float) -> float:
    return iou / (1 + iou) * (area + other_area)


@kernel
def _overlaps(pairs: tuple, areas: tuple, crowd: np.ndarray, starts: np.ndarray) -> None:
    """Over crowds, replace the IoU by the share of the detection covered. Count each detection's pairs."""
    first, second, iou = pairs
    for pair in range(len(first)):
        starts[first[pair] + 1] += 1
        if crowd[second[pair]] and iou[pair] > 0:
            area = areas[0][first[pair]]
            iou[pair] = shared_area(iou[pair], area, areas[1][second[pair]]) / area


@kernel
def _match(ranking: np.ndarray, starts: np.ndarray, pairs: tuple, flags: tuple, out: tuple) -> None:
    """Greedy matching under every rule at once."""
    _, second, iou = pairs
    crowd, counted = flags
    right, excused, partners, taken = out
    for found in ranking:
        settled = 0
        while True:
            # COCO prefers a counted object to an ignored one, then the higher IoU, then the later row.
            best, best_bits = (False, 0.0, -1), 0
            for pair in range(starts[found], starts[found + 1]):
                row, reached = second[pair], min(max(int((iou[pair] + _ROUNDING) * 20) - 9, 0), VOC_BIT)
                bits = ((1 << reached) - 1) & ~settled & ~taken[row]
                if bits:
                    choice = counted[row], np.rint(iou[pair] / _ROUNDING), int(row)
                    if choice > best:
                        best, best_bits = choice, bits
            if not best_bits:
                break
            row = best[2]
            settled |= best_bits
            taken[row] |= 0 if crowd[row] else best_bits
            (right if counted[row] else excused)[found] |= best_bits
            if best_bits & 1:
                partners[found] = row

        # DOTA tries only the object that overlaps most, the earliest of equals, and needs more than 0.5.
        closest, in_crowd, bit = (0.0, 0), False, 1 << VOC_BIT
        for pair in range(starts[found], starts[found + 1]):
            if iou[pair] > 0.5 + _ROUNDING:
                candidate = np.rint(iou[pair] / _ROUNDING), -int(second[pair])
                if crowd[second[pair]]:
                    in_crowd = True
                elif candidate > closest:
                    closest = candidate
        row = -closest[1]
        if closest[0] and counted[row] and not taken[row] & bit:
            taken[row] |= bit
            right[found] |= bit
        elif in_crowd or (closest[0] and not counted[row]):
            excused[found] |= bit


def _ranking(found: LabelSet, scores: np.ndarray) -> tuple[np.ndarray, ...]:
    """The rows best first: overall, in each class, and in each image.

    As in pycocotools, equal scores go by image id, then by row.
    """
    ids = [(isinstance(image.id, str), image.id) for image in found.images]
    place = np.argsort(np.array(sorted(range(len(ids)), key=ids.__getitem__), np.int64))
    rows = np.argsort(place[found.image_index], kind="stable")
    ranking = rows[best_first(scores[rows])]
    return ranking, *(
        ranking[np.argsort(keys.astype(np.min_scalar_type(count))[ranking], kind="stable")]  # by radix, if small
        for keys, count in ((found.labels, len(found.categories)), (found.image_index, len(ids)))
    )


class Comparison:
    """True objects and detections, their overlaps within each image and class, and each detection's outcomes."""

    def __init__(self, truth: LabelSet, found: LabelSet) -> None:
        truth = with_shared_regions(truth)
        self.truth, self.found = truth, (found := aligned(truth, found))
        self.scores = np.array([] if found.scores is None else found.scores, float)
        self.counted, classes = ~(truth.crowd | truth.ignore), len(found.categories)
        with ThreadPoolExecutor(1) as pool:
            sorting = pool.submit(_ranking, found, self.scores)
            self.groups = tuple(each.image_index.astype(np.int64) * classes + each.labels for each in (found, truth))
            self.pairs = nearby_pairs(found.boxes, self.groups[0], truth.boxes, self.groups[1])
        self.ranking, self.by_class, by_image = sorting.result()
        self.objects = np.bincount(truth.labels[self.counted], minlength=classes)
        self.detections = np.bincount(found.labels, minlength=classes)
        self.areas = tuple(np.multiply(each.boxes[:, 2], each.boxes[:, 3], dtype=float) for each in (found, truth))

        crowd, starts = truth.crowd.copy(), np.zeros(len(found) + 1, np.int32)
        _overlaps(tuple(self.pairs), self.areas, crowd, starts)
        self.starts = starts.cumsum(dtype=np.int32)  # detection i has the pairs from starts[i] to starts[i + 1]
        self.right, self.excused = np.zeros((2, len(found)), np.int16)  # a detection that is neither is wrong
        self.partners = np.zeros(len(found), np.int32)  # the true object at IoU 0.5, where there is one
        out = self.right, self.excused, self.partners, np.zeros(len(truth), np.int16)
        _match(by_image, self.starts, tuple(self.pairs), (crowd, self.counted), out)
