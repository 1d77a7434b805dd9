"""Everything about a labelled set that would stop training, or make its result worse without a message."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from odtk.formats import faults, match_categories, match_names, where
from odtk.geometry import to_corners
from odtk.inspection.image_files import ImageFile, PixelFormat
from odtk.inspection.outside import find_outside_boxes
from odtk.labels import LabelSet
from odtk.spec import Size

_MIN_SIDE = 0.5  # pixels
_MIN_FILL = 0.7  # the ratio of its box that a labelled quadrilateral should fill
_DUPLICATE_RATIO, _DUPLICATE_PIXELS = 0.03, 0.1  # corners are the same within this ratio of the short side, or this far
_DUPLICATE_NEIGHBOURS = 16  # how many of the next boxes, in sorted order, each is compared with


class Problem(NamedTuple):
    kind: str
    place: str  # the file, and the line or entry in it
    detail: str
    fatal: bool = False  # training would stop at it

    def __str__(self) -> str:
        return f"{self.place}: {self.kind}: {self.detail}"


def _format_size(size: Size) -> str:
    return f"{size.width} x {size.height}"


def _where_image(labels: LabelSet, image: int) -> str:
    return f"{labels.source}: image {labels.images[image].file_name!r}"


def without_unusable_boxes(labels: LabelSet) -> tuple[LabelSet, list[Problem]]:
    """Take out the objects that `read_labels` would refuse, and return a problem for each of their faults."""
    usable, problems = np.ones(len(labels), bool), []
    for fault, mask in faults(labels).items():
        usable &= ~mask
        problems += [Problem("unusable box", where(labels, row), fault, fatal=True) for row in np.flatnonzero(mask)]
    return labels.select(usable), problems


def in_boxes(labels: LabelSet, files: Sequence[ImageFile]) -> Iterator[Problem]:
    boxes, corners = labels.boxes, to_corners(labels.boxes)
    empty = boxes[:, 2:4].min(1) < _MIN_SIDE
    for row in np.flatnonzero(empty):
        yield Problem("zero-size box", where(labels, row), f"{boxes[row, 2]:g} x {boxes[row, 3]:g} pixels")
    if (empty | labels.crowd | labels.ignore).all():
        yield Problem("no objects", str(labels.source), "has nothing to learn from or to score", fatal=True)
    outside, misplaced = find_outside_boxes(labels, np.reshape([each.size for each in files], (-1, 2)))
    for row in np.flatnonzero(outside):
        size = _format_size(files[labels.image_index[row]].size)
        detail = f"centre ({boxes[row, 0]:.0f}, {boxes[row, 1]:.0f}) in an image of {size}"
        yield Problem("box outside its image", where(labels, row), detail, fatal=bool(misplaced[row]))
    for first, second in _duplicates(labels, corners):
        names = [labels.categories[labels.labels[row]].name for row in (first, second)]
        conflict = "" if names[0] == names[1] else f", but as {names[1]!r} and not {names[0]!r}"
        yield Problem("duplicate box", where(labels, second), f"repeats {where(labels, first)}{conflict}")
    if labels.quads is not None:
        a, b = labels.quads[:, 2] - labels.quads[:, 0], labels.quads[:, 3] - labels.quads[:, 1]  # the diagonals
        areas = np.abs(a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]) / 2
        fill = areas / np.where(empty, np.nan, boxes[:, 2] * boxes[:, 3])
        for row in np.flatnonzero(fill < _MIN_FILL):
            yield Problem("far from rectangular", where(labels, row), f"the corners fill {fill[row]:.0%} of the box")


def _duplicates(labels: LabelSet, corners: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of rows whose boxes have the same corners, from whichever corner they start."""
    boxes = labels.boxes
    # Sort along a line of irrational slope, so that boxes in a row or column of a grid do not tie.
    order = np.lexsort((boxes[:, 0] + np.sqrt(2) * boxes[:, 1], labels.image_index))
    tolerance = np.maximum(_DUPLICATE_RATIO * boxes[:, 2:4].min(1), _DUPLICATE_PIXELS)
    originals: dict[int, int] = {}
    for step in range(1, _DUPLICATE_NEIGHBOURS + 1):
        a, b = order[:-step], order[step:]
        near = (labels.image_index[a] == labels.image_index[b]) & (np.abs(boxes[a, 0] - boxes[b, 0]) <= tolerance[a])
        a, b = a[near], b[near]
        gaps = np.min([np.abs(np.roll(corners[a], shift, 1) - corners[b]).max((1, 2)) for shift in range(4)], 0)
        for first, second in np.sort([a, b], 0).T[gaps <= tolerance[a]].tolist():
            originals[second] = min(first, originals.get(second, first))
    return [(first, second) for second, first in sorted(originals.items())]


def _grey_as_colour(pixel_format: PixelFormat) -> PixelFormat:
    """Training repeats a grey image's one band three times."""
    return pixel_format._replace(bands=3) if pixel_format.bands == 1 else pixel_format


def in_images(labels: LabelSet, files: Sequence[ImageFile]) -> Iterator[Problem]:
    formats = Counter(each.pixel_format for each in files if each.pixel_format)
    usual = max(formats, key=formats.__getitem__, default=None)
    first_with_digest: dict[bytes, int] = {}
    for index, (info, file) in enumerate(zip(labels.images, files, strict=True)):
        place, stated = _where_image(labels, index), Size(info.width, info.height)
        if file.fault:
            yield Problem("broken image" if file.path else "missing image", place, file.fault, fatal=True)
            continue
        if all(stated) and stated != file.size:
            detail = f"labelled as {_format_size(stated)}, but {_format_size(file.size)}"
            hint = "; perhaps it was labelled without its EXIF rotation" if stated == file.size[::-1] else ""
            yield Problem("size mismatch", place, detail + hint, fatal=True)
        if usual and file.pixel_format and _grey_as_colour(file.pixel_format) != _grey_as_colour(usual):
            yield Problem("unusual bands or depth", place, f"{file.pixel_format}, where most are {usual}", fatal=True)
        if (first := first_with_digest.setdefault(file.digest, index)) != index:
            yield Problem("duplicate image", place, f"has the pixels of {labels.images[first].file_name!r}")


def _matching_names(names: list[str]) -> Iterator[tuple[str, str]]:
    """Pairs of names that would be one class if they were in two files, found by matching half against half."""
    if len(names) > 1:
        first, second = names[: len(names) // 2], names[len(names) // 2 :]
        matches = zip(match_names(second, first), second, strict=True)
        yield from ((first[index], name) for index, name in matches if index is not None)
        yield from (*_matching_names(first), *_matching_names(second))


def in_classes(labels: LabelSet) -> Iterator[Problem]:
    for first, second in _matching_names([each.name for each in labels.categories]):
        yield Problem("classes with one name", str(labels.source), f"{first!r} and {second!r}")


def between_splits(
    train: LabelSet, train_files: Sequence[ImageFile], val: LabelSet, val_files: Sequence[ImageFile]
) -> Iterator[Problem]:
    train_images = {file.digest: index for index, file in enumerate(train_files) if file.digest}
    for index, file in enumerate(val_files):
        if file.digest in train_images:
            other = _where_image(train, train_images[file.digest])
            yield Problem("in both train and val", _where_image(val, index), f"has the pixels of {other}")
    matches, trained = match_categories(val.categories, train.categories), set(train.labels.tolist())
    for label in np.unique(val.labels[~val.ignore]):
        if matches[label] not in trained:
            detail = f"{train.source} has no {val.categories[label].name!r}"
            # A class that the training labels list without any object still has an output in the model.
            yield Problem("class only in val", str(val.source), detail, fatal=matches[label] is None)
