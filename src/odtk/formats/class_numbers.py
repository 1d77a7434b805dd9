"""Telling which classes the numbers in another library's results stand for."""

from collections.abc import Sequence

import numpy as np

from odtk import geometry
from odtk.errors import OdtkError
from odtk.formats.box_evidence import most_confident
from odtk.formats.match import match_names
from odtk.formats.results import image_rows
from odtk.labels import LabelSet
from odtk.spec import Category

_SAMPLE_SIZE = 2000
_MATCH_IOU = 0.5
_MIN_MATCHES = 3  # of one class number, before its objects can contradict a numbering
_MIN_AGREEMENT = 0.2  # of the matches of a number's commonest class, for the class that it is taken for

# DOTA's label files declare no order of classes, so each library has its own.
_MMROTATE_DOTA = (
    "plane baseball-diamond bridge ground-track-field small-vehicle large-vehicle ship tennis-court basketball-court "
    "storage-tank soccer-ball-field roundabout harbor swimming-pool helicopter container-crane airport helipad"
)
_ULTRALYTICS_DOTA = (
    "plane ship storage-tank baseball-diamond tennis-court basketball-court ground-track-field harbor bridge "
    "large-vehicle small-vehicle helicopter roundabout soccer-ball-field swimming-pool container-crane"
)


def classes_by_overlap(found: LabelSet, truth: LabelSet, likeliest_start: int | None, advice: str) -> list[Category]:
    """The class that each category of `found`, which has only a number, stands for.

    Of the numberings that libraries use, the one is taken under which most detections have the class of the labelled
    object beneath them. In a tie, that is the one counted from `likeliest_start`, or for None the labels' own ids.
    `advice` tells the user how to name the classes, where no numbering fits.
    """
    numbers, names = [each.id for each in found.categories], [each.name for each in truth.categories]
    tables = [dict(enumerate(truth.categories, start)) for start in sorted((0, 1), key=lambda n: n != likeliest_start)]
    tables.insert(0 if likeliest_start is None else 2, {each.id: each for each in truth.categories})
    for order in (_MMROTATE_DOTA.split(), _ULTRALYTICS_DOTA.split()):
        if None not in match_names(names, order):
            rows = match_names(order, names)
            classes = [
                Category(-1, name) if row is None else truth.categories[row]
                for name, row in zip(order, rows, strict=True)
            ]
            tables += [dict(enumerate(classes, start)) for start in (0, 1)]
    options = [[table[each] for each in numbers] for table in tables if table.keys() >= set(numbers)]
    counts = _overlap_counts(found, truth)
    columns = {each: column for column, each in enumerate(truth.categories)}

    def agreement(classes: Sequence[Category]) -> np.ndarray:
        return np.array([counts[row, columns[each]] if each in columns else 0 for row, each in enumerate(classes)])

    if not options:
        raise OdtkError(
            f"{found.source}: its classes are numbered {min(numbers)} to {max(numbers)}, which does not fit the "
            f"{len(names)} of {truth.source}; {advice}"
        )
    best = max(options, key=lambda each: agreement(each).sum())
    # A model confuses a rare class with a common one, but it does not swap classes.
    telling = np.flatnonzero(counts.sum(1) >= _MIN_MATCHES)
    commonest = counts[telling].argmax(1) if len(telling) else telling
    wrong = [row for row in telling.tolist() if agreement(best)[row] < _MIN_AGREEMENT * counts[row].max()]
    if wrong and len(set(commonest.tolist())) == len(commonest):
        raise OdtkError(
            f"{found.source}: class {numbers[wrong[0]]} lies on objects labelled {names[counts[wrong[0]].argmax()]!r}, "
            f"so its classes are not in the order of {truth.source}; {advice}"
        )
    return best


def _overlap_counts(found: LabelSet, truth: LabelSet) -> np.ndarray:
    """(found's classes, truth's classes): how many confident detections lie on a labelled object."""
    assert found.scores is not None
    counts = np.zeros((len(found.categories), len(truth.categories)), int)
    images = image_rows(found, truth)[found.image_index]
    usable = np.flatnonzero((images >= 0) & np.isfinite(found.boxes).all(1) & (found.boxes[:, 2:4] > 0).all(1))
    sample = most_confident(usable, found.scores, truth, _SAMPLE_SIZE)
    for image in np.unique(images[sample]).tolist():
        rows, true_rows = sample[images[sample] == image], truth.rows_of(image)
        if len(true_rows):
            iou = geometry.box_iou(found.boxes[rows], truth.boxes[true_rows])
            hit = iou.max(1) > _MATCH_IOU
            np.add.at(counts, (found.labels[rows[hit]], truth.labels[true_rows[iou.argmax(1)[hit]]]), 1)
    return counts
