"""Reading labels and detections, with the format recognised from the content."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError, option
from odtk.formats.checks import check_boxes
from odtk.formats.detect import detect
from odtk.formats.format import Format
from odtk.formats.results import align_detections
from odtk.formats.source import LabelSource
from odtk.images import find_images, image_size
from odtk.labels import ImageInfo, LabelSet


def read_labels(
    path: PathLike,
    images: PathLike | None = None,
    *,
    box_form: str | None = None,
    rotated_bbox: bool = False,
    split: str | None = None,
) -> LabelSet:
    """Read a label file or folder in any known format.

    `images` is the image folder, which gives sizes, suffixes and evidence of what five-number boxes mean. `box_form`
    states that meaning outright. `rotated_bbox` fits four-number labels to their outlines. `split` picks "train",
    "val" or "test" from a YOLO data set or a CVAT project, which is otherwise read whole; other formats ignore it.
    """
    _, labels = _read(replace(LabelSource.of(path, images, box_form, rotated_bbox), split=split))
    check_boxes(labels)
    return labels


def read_detections(
    path: PathLike, truth: LabelSet, images: PathLike | None = None, *, detections_box_form: str | None = None
) -> LabelSet:
    """Read scored detections, indexed by the images and categories of `truth`."""
    _, found = _read(replace(LabelSource.of(path, images, detections_box_form), truth=truth))
    check_boxes(found)
    return align_detections(found, truth)


@dataclass(frozen=True)
class UncheckedLabels:
    format: str
    labels: LabelSet  # may hold boxes that `faults` finds unusable
    image_folder: Path | None  # the one given, or else the one found near the labels


def read_unchecked(
    path: PathLike, images: PathLike | None = None, *, box_form: str | None = None, rotated_bbox: bool = False
) -> UncheckedLabels:
    """Read as `read_labels` does, but keep the boxes that it would refuse."""
    source = LabelSource.of(path, images, box_form, rotated_bbox)
    kind, labels = _read(source)
    folder = source.images or labels.source.parent if kind.indexes else source.image_folder
    return UncheckedLabels(kind.name, labels, folder)


def _read(source: LabelSource) -> tuple[Format, LabelSet]:
    kind, files = detect(source)
    if kind.single_file:
        if len(files) > 1:
            raise OdtkError(f"{source.path}: holds several label files, such as {files[0]} and {files[1]}; name one")
        source = replace(source, path=files[0])
    with np.errstate(all="ignore"):  # the checks report what is not finite
        labels = kind.read(source, files)
    if source.rotated_bbox and not labels.rotated:
        raise OdtkError(
            f"{source.path}: has only axis-aligned boxes, with no angles or outlines to fit rotated ones to; "
            f"leave out {option('rotated_bbox')}"
        )
    return kind, labels


def splits_of(path: PathLike, images: PathLike) -> set[str]:
    """The values of `split` that pick different parts of these labels."""
    kind, files = detect(LabelSource(Path(path), Path(images)))
    return kind.splits(files[0], Path(images)) if kind.splits else set()


def with_sizes(labels: LabelSet, folder: PathLike) -> LabelSet:
    """The same labels, with the sizes that their file lacks taken from the images that are in `folder`."""
    images = list(labels.images)
    rows = [row for row, each in enumerate(images) if not (each.width and each.height)]
    for row, paths in zip(rows, find_images([images[row].file_name for row in rows], folder), strict=True):
        if len(paths) == 1:
            images[row] = ImageInfo(images[row].id, images[row].file_name, *image_size(paths[0]))
    return replace(labels, images=images)
