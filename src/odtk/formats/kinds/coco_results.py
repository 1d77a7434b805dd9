"""What the ids mean in a list of results that has no tables of its own.

| Written by | `image_id` | `category_id` | Box |
|---|---|---|---|
| NVIDIA's ODTK | the labels' id | the labels' id | `bbox` in odtk's form |
| Detectron2 | the labels' id | the labels' id, or an index from 0 | `bbox`: centre, degrees, anticlockwise |
| mmrotate | the file's stem | an index from 0 | `bbox`: centre, radians, clockwise |
| Ultralytics | the file's stem, as a number if it is one | an index from 1, or from 0 in older releases | `poly` |
"""

from collections.abc import Sequence

import numpy as np

from odtk import geometry
from odtk.errors import OdtkError
from odtk.formats.box_evidence import most_confident
from odtk.formats.match import match_names
from odtk.formats.results import image_rows
from odtk.images.names import match_image_names, without_suffix
from odtk.labels import LabelSet
from odtk.spec import Category

_SAMPLE_SIZE = 2000
_MATCH_IOU = 0.5
_MIN_MATCHES = 3  # of one class number, before its objects can contradict a numbering

# DOTA's label files declare no order of classes, so each library has its own.
_MMROTATE_DOTA = (
    "plane baseball-diamond bridge ground-track-field small-vehicle large-vehicle ship tennis-court basketball-court "
    "storage-tank soccer-ball-field roundabout harbor swimming-pool helicopter container-crane airport helipad"
)
_ULTRALYTICS_DOTA = (
    "plane ship storage-tank baseball-diamond tennis-court basketball-court ground-track-field harbor bridge "
    "large-vehicle small-vehicle helicopter roundabout soccer-ball-field swimming-pool container-crane"
)


def images_by_name(ids: Sequence[int | str], truth: LabelSet, certain: bool) -> np.ndarray | None:
    """Each id's index in the truth's images, or -1, if the ids are the images' names. None if they are its ids."""
    known = [each.file_name for each in truth.images]
    has_own_ids = truth.coco_file is not None or truth.origins is None  # odtk numbers the images of other formats
    if not certain and has_own_ids:
        own = {each.id for each in truth.images}
        if all(each in own for each in ids) or not all(isinstance(each, str) for each in ids):
            return None
    stems = [without_suffix(name.replace("\\", "/").rpartition("/")[2]) for name in known]
    numbered: dict[int | str, list[int]] = {}
    for row, stem in enumerate(stems):
        if stem.isdecimal():
            numbered.setdefault(int(stem), []).append(row)
    matches = match_image_names([str(each) for each in ids], known)
    matches = [numbered.get(each, rows) for each, rows in zip(ids, matches, strict=True)]
    found = np.array([rows[0] if len(rows) == 1 else -1 for rows in matches], np.int64)
    return found if certain or (found >= 0).all() else None


def classes_by_overlap(found: LabelSet, truth: LabelSet, likeliest_start: int | None) -> list[Category]:
    """The class that each category of `found`, which has only a number, stands for.

    Of the numberings that libraries use, the one is taken under which most detections have the class of the labelled
    object beneath them. In a tie, that is the one counted from `likeliest_start`, or for None the labels' own ids.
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

    advice = 'put the list under "annotations", beside a list of "categories" with the id and name of each'
    if not options:
        raise OdtkError(
            f"{found.source}: its classes are numbered {min(numbers)} to {max(numbers)}, which does not fit the "
            f"{len(names)} of {truth.source}; {advice}"
        )
    best = max(options, key=lambda each: agreement(each).sum())
    # A model confuses a rare class with a common one, but it does not swap classes.
    telling = np.flatnonzero(counts.sum(1) >= _MIN_MATCHES)
    commonest = counts[telling].argmax(1) if len(telling) else telling
    wrong = [row for row in telling.tolist() if agreement(best)[row] < 0.2 * counts[row].max()]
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
