"""Putting detections in terms of the true labels' images and classes."""

from dataclasses import replace

import numpy as np

from odtk.detections import LabelSet
from odtk.errors import OdtkError


def _check(objects: LabelSet, kind: str) -> None:
    boxes, scores = objects.boxes, np.zeros(len(objects)) if objects.scores is None else objects.scores
    smallest = min(boxes[:, 2].min(initial=0), boxes[:, 3].min(initial=0))
    if smallest < 0 or not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        row = int(np.argmin(np.isfinite(boxes).all(1) & np.isfinite(scores) & (boxes[:, 2:4] >= 0).all(1)))
        name = objects.images[objects.image_index[row]].file_name
        raise OdtkError(f"{kind} {row}, in {name}, has a negative size or a number that is not finite")


def _translate(used: np.ndarray, ids: list, known: list, kind: str, truth: LabelSet) -> np.ndarray:
    """Turn indices into `ids` into indices into `known`."""
    if ids == known:
        return used
    places = {each: place for place, each in enumerate(known)}
    result = np.array([places.get(each, -1) for each in ids], np.int64)[used]
    if (result < 0).any():
        raise OdtkError(
            f"{truth.source}: has no {kind} with id {ids[used[result.argmin()]]!r}, which a detection names"
        )
    return result


def with_shared_regions(truth: LabelSet) -> LabelSet:
    """LabelMe's `__ignore__` regions belong to no class, so every class gets a copy of them."""
    shared = [index for index, each in enumerate(truth.categories) if each.name == "__ignore__"]
    if not shared or not len(rows := np.flatnonzero(np.isin(truth.labels, shared) & truth.ignore)):
        return truth
    others = np.setdiff1d(np.arange(len(truth.categories)), shared)
    copied = truth.select(np.r_[np.arange(len(truth)), np.tile(rows, len(others))])
    return replace(copied, labels=np.r_[truth.labels, others.repeat(len(rows))])


def aligned(truth: LabelSet, found: LabelSet) -> LabelSet:
    """`found` with the images of `truth`, matched by id, and its classes.

    Classes are matched by name where the two share a name, and those that `truth` lacks come after its own.
    Otherwise they are matched by id.
    """
    if found.scores is None and len(found):
        raise OdtkError(f"{found.source}: detections need scores")
    _check(truth, "true object")
    _check(found, "detection")
    image_ids, known_ids = [each.id for each in found.images], [each.id for each in truth.images]
    image_index = _translate(found.image_index, image_ids, known_ids, "image", truth)
    names = {each.name for each in truth.categories}
    extra = [each for each in found.categories if each.name not in names]
    key = "name" if len(extra) < len(found.categories) else "id"
    categories = [*truth.categories, *(extra if key == "name" else [])]
    ours, theirs = ([getattr(each, key) for each in listed] for listed in (found.categories, categories))
    labels = _translate(found.labels, ours, theirs, "category", truth)
    return replace(found, images=truth.images, categories=categories, image_index=image_index, labels=labels)
