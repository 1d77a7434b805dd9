"""Everything about a labelled set that would stop training, or spoil it quietly."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from odtk.detections import LabelSet
from odtk.formats import where
from odtk.formats.checks import faults
from odtk.geometry import to_corners
from odtk.inspection.survey import Seen

_RECTANGULAR = 0.7  # the least share of its box that a quadrilateral should fill
_NEIGHBOURS = 16


class Problem(NamedTuple):
    kind: str
    place: str  # the file, and the line or entry in it
    detail: str
    fatal: bool = False  # training would stop at it

    def __str__(self) -> str:
        return f"{self.place}: {self.kind}: {self.detail}"


def unusable(labels: LabelSet) -> np.ndarray:
    """A mask of the objects that reading would refuse."""
    return np.any(np.broadcast_arrays(*faults(labels).values()), 0)


def faulty_boxes(labels: LabelSet) -> Iterator[Problem]:
    for fault, mask in faults(labels).items():
        for row in np.flatnonzero(mask):
            yield Problem("unusable box", where(labels, row), fault, fatal=True)


def doubtful_boxes(labels: LabelSet, seen: Sequence[Seen]) -> Iterator[Problem]:
    boxes, corners = labels.boxes, to_corners(labels.boxes)
    empty = boxes[:, 2:4].min(1) < 0.5
    for row in np.flatnonzero(empty):
        yield Problem("zero-size box", where(labels, row), f"{boxes[row, 2]:g} x {boxes[row, 3]:g} pixels")
    sizes = np.reshape([each.size for each in seen], (-1, 2))[labels.image_index]
    outside = ((corners.max(1) < 0) | (corners.min(1) > sizes)).any(1) & sizes.all(1)
    for row in np.flatnonzero(outside):
        detail = f"centre ({boxes[row, 0]:.0f}, {boxes[row, 1]:.0f}) in an image of {_size(sizes[row])}"
        yield Problem("box outside its image", where(labels, row), detail)
    for first, second in _duplicates(labels, corners):
        names = [labels.categories[labels.labels[row]].name for row in (first, second)]
        clash = "" if names[0] == names[1] else f", but as {names[1]!r} and not {names[0]!r}"
        yield Problem("duplicate box", where(labels, second), f"repeats {where(labels, first)}{clash}")
    if labels.quads is not None:
        one, other = labels.quads[:, 2] - labels.quads[:, 0], labels.quads[:, 3] - labels.quads[:, 1]
        areas = np.abs(one[:, 0] * other[:, 1] - one[:, 1] * other[:, 0]) / 2
        filled = areas / np.maximum(boxes[:, 2] * boxes[:, 3], 1e-9)
        for row in np.flatnonzero((filled < _RECTANGULAR) & ~empty):
            yield Problem("far from rectangular", where(labels, row), f"the corners fill {filled[row]:.0%} of the box")


def _duplicates(labels: LabelSet, corners: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of boxes with the same corners, from whichever corner they start."""
    boxes = labels.boxes
    order = np.lexsort((boxes[:, 0] + np.sqrt(2) * boxes[:, 1], labels.image_index))  # no row or column of a grid ties
    tolerance = np.maximum(0.03 * boxes[:, 2:4].min(1), 0.1)
    repeats: dict[int, int] = {}
    for step in range(1, _NEIGHBOURS + 1):
        a, b = order[:-step], order[step:]
        near = (labels.image_index[a] == labels.image_index[b]) & (np.abs(boxes[a, 0] - boxes[b, 0]) <= tolerance[a])
        a, b = a[near], b[near]
        gaps = np.min([np.abs(np.roll(corners[a], turn, 1) - corners[b]).max((1, 2)) for turn in range(4)], 0)
        for first, second in np.sort([a, b], 0).T[gaps <= tolerance[a]].tolist():
            repeats[second] = min(first, repeats.get(second, first))
    return [(first, second) for second, first in sorted(repeats.items())]


def _size(size: Sequence[int] | np.ndarray) -> str:
    return f"{size[0]} x {size[1]}"


def _image_place(labels: LabelSet, image: int) -> str:
    return f"{labels.source}: image {labels.images[image].file_name!r}"


def image_problems(labels: LabelSet, seen: Sequence[Seen]) -> Iterator[Problem]:
    depths = Counter(each.depth for each in seen if each.depth)
    usual = max(depths, key=depths.__getitem__, default="")
    firsts: dict[bytes, int] = {}
    for index, (info, file) in enumerate(zip(labels.images, seen, strict=True)):
        place, stated = _image_place(labels, index), (info.width, info.height)
        if file.fault:
            yield Problem("broken image" if file.path else "missing image", place, file.fault, fatal=True)
            continue
        if all(stated) and stated != file.size:
            hint = "; perhaps it was labelled without its EXIF rotation" if stated == file.size[::-1] else ""
            yield Problem("size mismatch", place, f"labelled as {_size(stated)}, but {_size(file.size)}{hint}")
        if file.depth and len({each.replace("1 x", "3 x") for each in (file.depth, usual)}) > 1:  # grey mixes well
            yield Problem("unusual bands or depth", place, f"{file.depth}, where most are {usual}")
        if (first := firsts.setdefault(file.digest, index)) != index:
            yield Problem("duplicate image", place, f"has the pixels of {labels.images[first].file_name!r}")


def class_problems(labels: LabelSet) -> Iterator[Problem]:
    firsts: dict[str, str] = {}
    for each in labels.categories:
        if (key := each.name.strip().casefold()) in firsts:
            yield Problem("classes with one name", str(labels.source), f"{firsts[key]!r} and {each.name!r}")
        firsts[key] = each.name


def split_problems(
    train: LabelSet, train_seen: Sequence[Seen], val: LabelSet, val_seen: Sequence[Seen]
) -> Iterator[Problem]:
    trained = {file.digest: index for index, file in enumerate(train_seen) if file.digest}
    for index, file in enumerate(val_seen):
        if file.digest in trained:
            other = _image_place(train, trained[file.digest])
            yield Problem("in both train and val", _image_place(val, index), f"has the pixels of {other}")
    known = {train.categories[label].name for label in np.unique(train.labels)}
    for label in np.unique(val.labels):
        if (name := val.categories[label].name) not in known:
            yield Problem("class only in val", str(val.source), f"{train.source} has no {name!r}")
