"""Reading labels and detections, with the format recognised from the content."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError
from odtk.formats import coco, cvat, dota, geojson, hrsc, icdar, label_studio, labelme, masks, table, voc, yolo
from odtk.formats.checks import checked
from odtk.formats.recognition import recognise
from odtk.formats.results import joined
from odtk.formats.source import Source
from odtk.images import find_images, image_size
from odtk.labels import ImageInfo, LabelSet

_ONE_FILE: dict[str, Callable[[Source, Path], LabelSet]] = {
    "coco": coco.read,
    "csv": table.read,
    "cvat": cvat.read,
    "label-studio": label_studio.read,
    "yolo-yaml": yolo.read_dataset,
}
_MANY_FILES: dict[str, Callable[[Source, Sequence[Path]], LabelSet]] = {
    "dota": dota.read,
    "dota-task1": dota.read_task1,
    "geojson": geojson.read,
    "hrsc": hrsc.read,
    "icdar": icdar.read,
    "labelme": labelme.read,
    "masks": masks.read,
    "voc": voc.read,
    "yolo": yolo.read,
}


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
    "val" or "test" from a YOLO data set, which is otherwise read whole; other formats ignore it.
    """
    return checked(parse(replace(Source.of(path, images, box_form, rotated_bbox), split=split))[1])


def splits_of(path: PathLike, images: PathLike) -> set[str]:
    """The values of `split` that pick different parts of these labels."""
    name, files = recognise(Path(path))
    return set(yolo.find_splits(files[0], Path(images))[0].values()) if name == "yolo-yaml" else set()


def read_detections(
    path: PathLike, truth: LabelSet, images: PathLike | None = None, *, box_form: str | None = None
) -> LabelSet:
    """Read scored detections, indexed by the images and categories of `truth`."""
    return joined(checked(parse(replace(Source.of(path, images, box_form), truth=truth))[1]), truth)


@dataclass(frozen=True)
class UncheckedLabels:
    format: str
    labels: LabelSet  # may hold boxes that `faults` finds unusable
    image_folder: Path | None  # the one given, or else the one found near the labels


def read_unchecked(
    path: PathLike, images: PathLike | None = None, *, box_form: str | None = None, rotated_bbox: bool = False
) -> UncheckedLabels:
    """Read as `read_labels` does, but keep the boxes that it would refuse."""
    source = Source.of(path, images, box_form, rotated_bbox)
    name, labels = parse(source)
    folder = source.image_folder or (labels.source.parent if name == "yolo-yaml" else None)
    return UncheckedLabels(name, labels, folder)


def parse(source: Source) -> tuple[str, LabelSet]:
    """The format's name and the labels, whose boxes have yet to be checked."""
    name, files = recognise(source.path)
    with np.errstate(all="ignore"):  # the checks report what is not finite
        if name in _MANY_FILES:
            return name, _MANY_FILES[name](source, files)
        if len(files) > 1:
            raise OdtkError(f"{source.path}: holds several label files, such as {files[0]} and {files[1]}; name one")
        return name, _ONE_FILE[name](replace(source, path=files[0]), files[0])


def with_sizes(labels: LabelSet, folder: PathLike) -> LabelSet:
    """The same labels, with the sizes that their file lacks taken from the images that are in `folder`."""
    images = list(labels.images)
    rows = [row for row, each in enumerate(images) if not (each.width and each.height)]
    for row, paths in zip(rows, find_images([images[row].file_name for row in rows], folder), strict=True):
        if len(paths) == 1:
            images[row] = ImageInfo(images[row].id, images[row].file_name, *image_size(paths[0]))
    return replace(labels, images=images)
