"""Writing labels and detections, in the format that an option or the suffix names."""

import os
from collections.abc import Callable
from pathlib import Path

from odtk._utils.atomic import PathLike, check_replaceable, replacing
from odtk.errors import OdtkError
from odtk.formats import coco_writer, cvat, dota, geojson, table, yolo
from odtk.formats.checks import checked
from odtk.formats.format import Format
from odtk.images.folders import walk
from odtk.labels import LabelSet

_FILES: dict[str, Callable[[LabelSet], bytes]] = {
    "coco": coco_writer.encode,
    "csv": table.encode,
    "cvat": cvat.encode,
    "geojson": geojson.encode,
}
_FOLDERS: dict[str, Callable[[LabelSet, Path], None]] = {
    "dota": dota.write,
    "dota-task1": dota.write_task1,
    "yolo": yolo.write,
}
_SUFFIXES = {
    "": "coco",
    ".json": "coco",
    ".csv": "csv",
    ".xml": "cvat",
    ".yaml": "yolo",
    ".yml": "yolo",
    ".geojson": "geojson",
}
_ALIASES = {"yolo-obb": "yolo", "task1": "dota-task1", "odtk": "coco"}


def output_format(path: PathLike, to: str | None = None) -> Format:
    """The format that `to` names, or else the suffix of `path`."""
    path, choices = Path(path), ", ".join([*_FILES, *_FOLDERS])
    name = _SUFFIXES.get(path.suffix.lower()) if to is None else _ALIASES.get(to.lower(), to.lower())
    if name is None or (name in _FILES and path.is_dir()):
        raise OdtkError(f"{path}: {'is a folder' if name else 'the suffix names no format'}; --to takes {choices}")
    if name not in _FILES and name not in _FOLDERS:
        raise OdtkError(f"{path}: unknown format {to!r}; choose from {choices}")
    return Format(name, for_scoring=name in ("coco", "dota-task1"), georeferenced=name == "geojson")


def check_output(path: PathLike, to: str | None = None, *, overwrite: bool = False) -> str:
    """Refuse now what `write_labels` would refuse after a long job. Returns the format's name."""
    path, name = Path(path), output_format(path, to).name
    if name in _FILES:
        check_replaceable(path)
    folder = path.parent if name in _FILES else yolo.settings_file(path).parent if name == "yolo" else path
    existing = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise OdtkError(f"{path}: cannot be written: {existing} is {'read-only' if existing.is_dir() else 'a file'}")
    if not overwrite:
        taken = [path] if name in _FILES else [yolo.settings_file(path)] if name == "yolo" else []
        if name in _FOLDERS and (texts := folder / "labels" if name == "yolo" else folder).is_dir():
            taken += [texts / each for each in walk(texts, (".txt",))[:1]]
        if taken := [each for each in taken if each.exists()]:
            raise OdtkError(f"{taken[0]}: already exists; pass --overwrite to replace it")
    return name


def write_labels(
    labels: LabelSet, path: PathLike, to: str | None = None, *, overwrite: bool = False, images: PathLike | None = None
) -> None:
    """Write labels, or results if they have scores, as coco, csv, cvat or geojson (a file), dota, dota-task1 or yolo.

    GeoJSON takes its coordinates from the `images`, which are otherwise sought near the labels' own file.
    """
    name = check_output(path, to, overwrite=overwrite)
    checked(labels)
    if name in _FOLDERS:
        _FOLDERS[name](labels, Path(path))
        return
    with replacing(path) as scratch:
        scratch.write_bytes(geojson.encode(labels, images) if name == "geojson" else _FILES[name](labels))
