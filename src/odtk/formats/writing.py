"""Writing labels and detections, in the format that an option or the suffix names."""

import os
from dataclasses import replace
from pathlib import Path

from odtk._utils.atomic import PathLike, check_replaceable
from odtk.errors import OdtkError, option
from odtk.formats.checks import check_boxes
from odtk.formats.format import Destination, Format
from odtk.formats.kinds import FORMATS
from odtk.images.names import portable_name
from odtk.labels import ImageInfo, LabelSet
from odtk.spec import Category

_WRITTEN = sorted((each for each in FORMATS if each.write), key=lambda each: each.name)


def output_format(path: PathLike, to: str | None = None) -> Format:
    """The format that `to` names, or else the suffix of `path`."""
    path, choices = Path(path), ", ".join(each.name for each in _WRITTEN)
    if to is None:
        found = next((each for each in _WRITTEN if path.suffix.lower() in each.output_suffixes), None)
    else:
        found = next((each for each in _WRITTEN if to.lower() in (each.name, *each.aliases)), None)
        if found is None:
            raise OdtkError(f"{path}: unknown format {to!r}; choose from {choices}")
    if found is None or (path.is_dir() and not found.writes_folder):
        fault = "is a folder" if found else "the suffix names no format"
        raise OdtkError(f"{path}: {fault}; {option('to')} takes {choices}")
    return found


def check_output(path: PathLike, to: str | None = None, *, overwrite: bool = False) -> str:
    """Refuse now what `write_labels` would refuse after a long job. Returns the format's name."""
    path, kind = Path(path), output_format(path, to)
    is_folder = kind.writes_folder and path.suffix.lower() not in kind.output_suffixes
    if not is_folder:
        check_replaceable(path)
    folder = path.absolute() if is_folder else path.absolute().parent
    existing = next(each for each in (folder, *folder.parents) if os.path.exists(each))  # noqa: PTH110 (never raises)
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise OdtkError(f"{path}: cannot be written: {existing} is {'read-only' if existing.is_dir() else 'a file'}")
    if not overwrite and (taken := _existing(path, kind)):
        raise OdtkError(f"{taken[0]}: already exists; pass {option('overwrite', True)} to replace it")
    return kind.name


def _existing(path: Path, kind: Format) -> list[Path]:
    return [each for each in kind.replaces(path) if each.exists()]


def holds_only_results(path: PathLike, to: str | None = None) -> bool:
    """Whether all that writing to `path` would replace is detections that odtk wrote, or empty files."""
    kind = output_format(path, to)
    if kind.is_own_result is None:
        return False
    try:
        return all(
            each.is_file() and (not each.stat().st_size or kind.is_own_result(each))
            for each in _existing(Path(path), kind)
        )
    except OdtkError:  # odtk writes no damaged files
        return False


def write_labels(
    labels: LabelSet,
    path: PathLike,
    to: str | None = None,
    *,
    overwrite: bool = False,
    images: PathLike | None = None,
    clip: bool = True,
) -> None:
    """Write labels, or results if they have scores, in the format that `to` names or else the suffix of `path`.

    Map formats take their coordinates from the `images`, which are otherwise sought near the labels' own file. `clip`
    keeps YOLO's corners within the image, as its readers demand.
    """
    kind = output_format(path, check_output(path, to, overwrite=overwrite))
    check_boxes(labels)
    assert kind.write is not None
    kind.write(
        _with_portable_names(labels, kind), Destination(Path(path), None if images is None else Path(images), clip)
    )


def _with_portable_names(labels: LabelSet, kind: Format) -> LabelSet:
    """Text cannot hold a file's name that is not UTF-8. A label file that is named after its image can."""
    labels = replace(labels, categories=[Category(each.id, portable_name(each.name)) for each in labels.categories])
    if kind.writes_folder or all(each.file_name.isascii() for each in labels.images):
        return labels
    images = [ImageInfo(each.id, portable_name(each.file_name), each.width, each.height) for each in labels.images]
    return replace(labels, images=images)
