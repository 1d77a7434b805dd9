"""Which images a job runs on, and the ids that its results take."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from odtk.detections import Category, ImageInfo, LabelSet
from odtk.errors import OdtkError
from odtk.formats.text import decode_json, read_bytes
from odtk.images import find_images, list_images, locate_images
from odtk.inference.pictures import is_ours


@dataclass(frozen=True)
class Worklist:
    images: Sequence[ImageInfo]
    paths: Sequence[Path]
    truth: LabelSet | None = None


def from_folder(folder: Path, albums: Sequence[Path]) -> Worklist:
    """Every image, numbered from 1, but for the pictures that an earlier run left in `albums`."""
    paths = list_images(folder)
    if folder.is_dir() and albums:
        paths = [
            path
            for path in paths
            if not (is_ours(path) and any(path.resolve().is_relative_to(each.resolve()) for each in albums))
        ]
    names = [path.name if path == folder else path.relative_to(folder).as_posix() for path in paths]
    names = [name.encode(errors="surrogateescape").decode(errors="replace") for name in names]
    return Worklist([ImageInfo(number, name) for number, name in enumerate(names, 1)], paths)


def from_labels(truth: LabelSet, folder: Path) -> Worklist:
    """The images that a label file lists. A few missing ones are reported in their turn, like any unreadable one."""
    names = [each.file_name for each in truth.images]
    if not names:
        raise OdtkError(f"{truth.source}: lists no images")
    options = find_images(names, folder)
    if folder.is_file() and any(options):
        rows = [row for row, each in enumerate(options) if each]
        if len(rows) > 1:
            rows = [row for row in rows if folder.absolute().match(names[row].replace("\\", "/"))]
        if len(rows) != 1:
            raise OdtkError(f"{truth.source}: several of its images could be {folder}; give --images a folder")
        return Worklist([truth.images[rows[0]]], [folder], truth.subset(rows))
    if not any(options) or max(map(len, options)) > 1:
        locate_images(names, folder)  # says what is wrong
    return Worklist(
        truth.images, [each[0] if each else folder / name for each, name in zip(options, names, strict=True)], truth
    )


def _nameless(categories: Sequence[Category]) -> bool:
    return all(each.name == str(each.id) for each in categories)


def _lists_categories(truth: LabelSet) -> bool:
    if not _nameless(truth.categories) or truth.source.suffix.lower() != ".json":
        return True
    return len(decode_json(read_bytes(truth.source), dict[str, msgspec.Raw], truth.source).get("categories", b"")) > 4


def result_categories(own: Sequence[Category], truth: LabelSet | None) -> tuple[list[Category], list[int]]:
    """The categories of the results, and each of the model's classes as an index into them.

    They are the label file's, followed by those of the model's that it lacks. Classes match by name. NVIDIA's
    checkpoints have none: their class i is the file's i-th category, or has the id i if the file lists none.
    """
    if truth is None or not truth.categories:
        return list(own), list(range(len(own)))
    categories = list(truth.categories)
    by_id = {each.id: row for row, each in enumerate(categories)}
    by_name = {each.name.casefold(): row for row, each in enumerate(categories)}
    by_name |= {each.name: row for row, each in enumerate(categories)}
    numbered = _nameless(own) and [each.id for each in own] == list(range(len(own)))
    in_order, nameless = numbered and _lists_categories(truth), _nameless(own) or _nameless(categories)
    index = []
    for number, each in enumerate(own):
        if in_order:
            row = number if number < len(truth.categories) else None
        else:
            row = by_name.get(each.name, by_name.get(each.name.casefold(), by_id.get(each.id) if nameless else None))
        if row is None:
            ids = {known.id for known in categories}
            row = len(categories)
            categories.append(Category(max(ids) + 1, each.name) if each.id in ids else each)
        index.append(row)
    return categories, index
