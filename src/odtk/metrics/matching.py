"""Deciding which detections are right, by COCO's rules and by DOTA's."""

import numpy as np

from odtk.detections import LabelSet
from odtk.geometry.jit import kernel
from odtk.metrics.align import aligned
from odtk.metrics.pairs import overlapping_pairs

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RIGHT, WRONG, EXCUSED = 1, 0, -1  # what became of a detection


@kernel
def _match(
    pairs: tuple, crowd: np.ndarray, counted: np.ndarray, least: float, outcome: np.ndarray, partner: np.ndarray
) -> None:
    """COCO's greedy matching. A counted object comes before an ignored one, then the higher IoU, then the later row."""
    first, second, iou = pairs
    taken = np.zeros(len(crowd), np.bool_)
    best = -1
    for pair in range(len(first)):
        row = second[pair]
        if iou[pair] >= least and not taken[row]:
            if best < 0 or (counted[row], iou[pair], row) > (counted[second[best]], iou[best], second[best]):
                best = pair
        if best >= 0 and (pair + 1 == len(first) or first[pair + 1] != first[pair]):
            row = second[best]
            taken[row] = not crowd[row]
            outcome[first[pair]], partner[first[pair]] = RIGHT if counted[row] else EXCUSED, row
            best = -1


def _ranking(found: LabelSet, scores: np.ndarray) -> np.ndarray:
    """Best first. As in pycocotools, equal scores go by image id, then by row."""
    ids = [(isinstance(image.id, str), image.id) for image in found.images]
    place = np.argsort(np.array(sorted(range(len(ids)), key=ids.__getitem__), np.int64))
    rows = np.argsort(place[found.image_index], kind="stable")
    order = np.argsort(-scores[rows])
    ranked = scores[rows[order]]
    ties = np.cumsum(np.diff(ranked, prepend=ranked[:1]) != 0)  # two quick sorts beat one stable sort threefold
    return rows[np.sort(ties << 32 | order) & 0xFFFFFFFF]


def best_of_each(owners: np.ndarray, values: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """Mask of each owner's entry with the highest value. The lowest key wins a tie."""
    highest, lowest = np.zeros(count), np.full(count, np.iinfo(np.int64).max)
    np.maximum.at(highest, owners, values)
    top = values == highest[owners]
    np.minimum.at(lowest, owners[top], keys[top])
    return top & (keys == lowest[owners])


class Comparison:
    """True objects, detections ranked best first, and their overlaps within each image and class."""

    def __init__(self, truth: LabelSet, found: LabelSet) -> None:
        found = aligned(truth, found)
        scores = np.empty(0) if found.scores is None else found.scores
        ranking, classes = _ranking(found, scores), len(found.categories)
        self.truth, self.found, self.scores = truth, found.select(ranking), scores[ranking]
        self.counted = ~(truth.crowd | truth.ignore)
        self.objects = np.bincount(truth.labels[self.counted], minlength=classes)

        boxes = found.boxes, truth.boxes
        groups = [each.image_index.astype(np.int64) * classes + each.labels for each in (found, truth)]
        pairs = overlapping_pairs(boxes[0], groups[0], boxes[1], groups[1])
        # The search is quickest in the file's order, which keeps each image's boxes together.
        rank = np.empty_like(ranking)
        rank[ranking] = np.arange(len(ranking))
        order = np.sort(rank[pairs.first] << 32 | np.arange(len(pairs.first))) & 0xFFFFFFFF
        first, second, iou = rank[pairs.first[order]], pairs.second[order], pairs.iou[order]

        self.found_area, self.true_area = (each.boxes[:, 2] * each.boxes[:, 3] for each in (self.found, truth))
        self.shared = iou / (1 + iou) * (self.found_area[first] + self.true_area[second])
        iou = np.where(truth.crowd[second], self.shared / self.found_area[first], iou)
        # Rounding puts an IoU of exactly 0.5 or 0.75, as whole-pixel boxes often have, on the threshold.
        self.pairs = pairs._make((first, second, iou.round(11)))

    def coco_outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """(thresholds, detections) outcomes, and each detection's true object at IoU 0.5, where it has one."""
        outcomes = np.zeros((len(IOU_THRESHOLDS), len(self.found)), np.int8)
        partners, spare = np.zeros((2, len(self.found)), np.int64)
        close = tuple(self.pairs.select(self.pairs.iou >= 0.5))
        for step, least in enumerate(IOU_THRESHOLDS):
            _match(close, self.truth.crowd.copy(), self.counted, least, outcomes[step], spare if step else partners)
        return outcomes, partners

    def voc_outcomes(self) -> np.ndarray:
        """Each detection tries only the object it overlaps most, above IoU 0.5, and is wrong if that is taken."""
        outcomes = np.zeros(len(self.found), np.int8)
        close = self.pairs.select(self.pairs.iou > 0.5)
        in_crowd = self.truth.crowd[close.second]
        outcomes[close.first[in_crowd]] = EXCUSED
        close = close.select(~in_crowd)
        first, second, iou = close.select(best_of_each(close.first, close.iou, close.second, len(self.found)))
        earliest = best_of_each(second, np.ones_like(iou), first, len(self.truth))
        outcomes[first[earliest]] = RIGHT
        outcomes[first[~self.counted[second]]] = EXCUSED
        return outcomes
