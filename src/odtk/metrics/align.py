"""Preparing two label sets to be compared: checking them, and indexing both by the same images and classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from odtk.errors import OdtkError
from odtk.formats import align_detections, match_categories
from odtk.labels import ImageInfo, LabelSet

_IGNORED_REGION = "__ignore__"  # LabelMe's name for a region that belongs to no class
_NAMES_SHOWN = 5


def _check_numbers(objects: LabelSet, kind: str) -> None:
    boxes, scores = objects.boxes, np.zeros(len(objects)) if objects.scores is None else objects.scores
    smallest = min(boxes[:, 2].min(initial=0), boxes[:, 3].min(initial=0))
    if smallest < 0 or not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        row = int(np.argmin(np.isfinite(boxes).all(1) & np.isfinite(scores) & (boxes[:, 2:4] >= 0).all(1)))
        name = objects.images[objects.image_index[row]].file_name
        raise OdtkError(f"{kind} {row}, in {name}, has a negative size or a number that is not finite")


def with_ignored_regions_in_every_class(truth: LabelSet) -> LabelSet:
    """The same labels, with a copy of each classless ignored region for each class."""
    classless = [index for index, each in enumerate(truth.categories) if each.name == _IGNORED_REGION]
    if not classless or not len(rows := np.flatnonzero(np.isin(truth.labels, classless) & truth.ignore)):
        return truth
    classes = np.setdiff1d(np.arange(len(truth.categories)), classless)
    copied = truth.select(np.r_[np.arange(len(truth)), np.tile(rows, len(classes))])
    return replace(copied, labels=np.r_[truth.labels, classes.repeat(len(rows))])


def _with_classes_of(truth: LabelSet, found: LabelSet) -> LabelSet:
    matches = match_categories(found.categories, truth.categories)
    if len(found) and truth.categories and all(index is None for index in matches):
        ours, theirs = ([each.name for each in side.categories[:_NAMES_SHOWN]] for side in (found, truth))
        raise OdtkError(f"the detections have classes such as {ours}, and share none with the labels' {theirs}")
    categories, indices = list(truth.categories), []
    for category, index in zip(found.categories, matches, strict=True):
        indices.append(len(categories) if index is None else index)
        if index is None:
            categories.append(category)
    return replace(found, categories=categories, labels=np.array(indices, np.int64)[found.labels])


def _have_only_ids(images: Sequence[ImageInfo]) -> bool:
    return not any(each.file_name for each in images)


def _named_by_id(labels: LabelSet) -> LabelSet:
    return replace(labels, images=[structs.replace(each, file_name=str(each.id)) for each in labels.images])


def aligned(truth: LabelSet, found: LabelSet) -> LabelSet:
    """`found`, indexed by the images and classes of `truth`. Classes that `truth` lacks come after its own.

    Both are matched by name, as they are for files, and by id only where one side has no names.
    """
    if found.scores is None and len(found):
        raise OdtkError(f"{found.source}: detections need scores")
    _check_numbers(truth, "true object")
    _check_numbers(found, "detection")
    if list(found.categories) != list(truth.categories):
        found = _with_classes_of(truth, found)
    if list(found.images) == list(truth.images):
        return found
    target = replace(truth, categories=found.categories)
    if _have_only_ids(found.images) or _have_only_ids(truth.images):
        found, target = _named_by_id(found), _named_by_id(target)
    return replace(align_detections(found, target), images=truth.images)
