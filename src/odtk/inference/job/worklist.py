"""Which images a job runs on, and the ids that its results take."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odtk.errors import OdtkError, option
from odtk.formats import are_nameless, match_categories, read_labels
from odtk.images import UnreadableImage, check_labelled_size, find_images, list_images, locate_images, portable_name
from odtk.inference.job.pictures import is_earlier_output
from odtk.inference.job.settings import InferSettings
from odtk.labels import ImageInfo, LabelSet
from odtk.spec import Category, Size


@dataclass(frozen=True)
class Worklist:
    images: Sequence[ImageInfo]  # the id and the name of each, as the results give them
    paths: Sequence[Path]
    truth: LabelSet | None = None


def make_worklist(settings: InferSettings) -> Worklist:
    if settings.annotations is None:
        return _from_folder(settings)
    truth = read_labels(
        settings.annotations,
        settings.images,
        box_form=settings.box_form,
        rotated_bbox=settings.rotated_bbox,
        split="val",
    )
    work = _from_labels(truth, settings.images)
    _check_sizes(work)
    return work


def _from_folder(settings: InferSettings) -> Worklist:
    """Every image, numbered from 1, except for the pictures and crops of an earlier run."""
    folder, paths = settings.images, list_images(settings.images)
    if folder.is_dir():
        paths = [path for path in paths if not is_earlier_output(path, settings.draw, settings.crops)]
    if not paths:
        raise OdtkError(f"{folder}: holds only the pictures and crops of an earlier run")
    names = [path.name if path == folder else path.relative_to(folder).as_posix() for path in paths]
    [(name, count)] = Counter(map(portable_name, names)).most_common(1)
    if count > 1:
        raise OdtkError(f"{folder}: {name} is also how another file's name, which is not UTF-8, is written; rename one")
    return Worklist([ImageInfo(number, name) for number, name in enumerate(names, 1)], paths)


def _from_labels(truth: LabelSet, folder: Path) -> Worklist:
    """The images that a label file lists. A few missing ones are reported in their turn, like any unreadable one."""
    names = [each.file_name for each in truth.images]
    if not names:
        raise OdtkError(f"{truth.source}: lists no images")
    matches = find_images(names, folder)
    if folder.is_file() and any(matches):
        rows = [row for row, match in enumerate(matches) if match]
        if len(rows) > 1:
            rows = [row for row in rows if folder.absolute().match(names[row].replace("\\", "/"))]
        if len(rows) != 1:
            raise OdtkError(
                f"{truth.source}: several of its images could be {folder}; give {option('images')} a folder"
            )
        return Worklist([truth.images[rows[0]]], [folder], truth.subset(rows))
    if not any(matches) or max(map(len, matches)) > 1:
        locate_images(names, folder)  # raises an error that says what is wrong
    paths = [match[0] if match else folder / name for match, name in zip(matches, names, strict=True)]
    return Worklist(truth.images, paths, truth)


def _check_sizes(work: Worklist) -> None:
    """Refuse labels that were drawn on images of another size, since their scores would mean nothing."""
    assert work.truth is not None
    for index in np.unique(work.truth.image_index).tolist():
        if (labelled := Size(work.images[index].width, work.images[index].height)).area:
            with suppress(UnreadableImage):  # which is reported in its turn
                check_labelled_size(work.paths[index], labelled, work.truth.source)


def result_categories(own: Sequence[Category], truth: LabelSet | None) -> tuple[list[Category], list[int]]:
    """The categories of the results, and each of the model's classes as an index into them.

    They are the label file's, followed by those of the model's that it lacks. NVIDIA's checkpoints have no class names:
    their class i is the file's i-th category, or has the id i if the file lists none.
    """
    if truth is None or not truth.categories:
        return list(own), list(range(len(own)))
    categories = list(truth.categories)
    is_numbered_from_zero = are_nameless(own) and [each.id for each in own] == list(range(len(own)))
    if is_numbered_from_zero and truth.lists_categories:
        skipped = int(truth.root_category is not None)  # NVIDIA's ODTK counted Roboflow's empty first category
        indices = [index - skipped for index in range(len(own))]
        matches = [index if 0 <= index < len(categories) else None for index in indices]
    else:
        matches = match_categories(own, categories)
    indices = []
    for category, match in zip(own, matches, strict=True):
        if match is None:
            ids = {each.id for each in categories}
            match = len(categories)
            categories.append(Category(max(ids) + 1, category.name) if category.id in ids else category)
        indices.append(match)
    return categories, indices
