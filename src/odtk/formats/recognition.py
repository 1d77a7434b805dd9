"""Telling a label file's format from its content, and finding the label files in a folder."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import msgspec

from odtk.errors import OdtkError
from odtk.formats import masks
from odtk.formats.text import decode_json, lines, read_bytes, read_start, read_xml
from odtk.formats.yolo import read_yaml
from odtk.images.folders import walk

_SUFFIXES = (".json", ".geojson", ".xml", ".csv", ".txt", ".yaml", ".yml")
_JSON_KEYS = {"shapes": "labelme", "images": "coco", "annotations": "coco", "features": "geojson"}
_XML_ROOTS = {"annotation": "voc", "annotations": "cvat", "HRSC_Image": "hrsc"}
_NOT_LABELS = re.compile(
    r"(.*/)?(readme.*|licen[cs]e.*|(classes|labels|labelmap|notes|train|val|trainval|test|sysdata)\.(txt|xml)|notes\.json)|(.*/)?imagesets/.*",
    re.IGNORECASE,
)


def recognise(path: Path) -> tuple[str, list[Path]]:
    """The name of the format, and the files that are in it."""
    if path.is_dir():
        return _in_folder(path)
    if (name := _format_of(path)) is None:
        if path.suffix.lower() != ".txt":
            raise OdtkError(
                f"{path}: " + ("not labels in any known format" if read_start(path) else "the file is empty")
            )
        name = "dota"  # an image without objects
    return name, [path]


def _in_folder(folder: Path) -> tuple[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for name in walk(folder, _SUFFIXES):
        if not _NOT_LABELS.fullmatch(name):
            groups.setdefault(name.rpartition(".")[2].lower(), []).append(folder / name)
    found: dict[str, list[Path]] = {}
    errors = []
    for files in groups.values():
        try:
            if (kind := next(filter(None, map(_format_of, files)), None)) is not None:
                found[kind] = files
        except OdtkError as error:
            errors.append(error)
    if "yolo-yaml" in found:  # beside DOTA's text files, as in Roboflow's older exports, it only names classes
        settings = [each for each in found.pop("yolo-yaml") if _format_of(each)]
        if "yolo" in found and len(settings) == 1 and "train" in read_yaml(settings[0]):
            del found["yolo"]
            found["yolo-yaml"] = settings
    if len(found) > 1:
        kinds = " and ".join(f"{kind} ({files[0]})" for kind, files in found.items())
        raise OdtkError(f"{folder}: holds labels in several formats, {kinds}; name one file or folder")
    if found:
        return found.popitem()
    if errors:
        raise errors[0]
    if "txt" in groups:  # none has an object
        return "dota", groups["txt"]
    if pictures := walk(folder, masks.SUFFIXES):
        return "masks", [folder / name for name in pictures]
    raise OdtkError(f"{folder}: no label files or masks in this folder")


def _format_of(path: Path) -> str | None:
    """None for a file that holds no sign of any format."""
    suffix, start = path.suffix.lower(), read_start(path)
    if not start:
        return None
    if suffix in masks.SUFFIXES:
        return "masks"
    if suffix in (".yaml", ".yml"):
        return "yolo-yaml" if "names" in read_yaml(path) else None
    if start.startswith(b"<") or suffix == ".xml":
        root = re.match(rb"(?:<\?[^>]*>\s*)?<(\w+)", start)
        return _XML_ROOTS.get(root[1].decode() if root else read_xml(path).tag)
    if start.startswith((b"{", b"[")) or suffix == ".json":
        return _json_format(path)
    if suffix == ".csv" or all(word in start.lower().partition(b"\n")[0] for word in (b"image", b"class", b"x1")):
        return "csv"
    return _text_format(path, [line for _, line in islice(lines(path), 50)])


def _json_format(path: Path) -> str | None:
    top = decode_json(read_bytes(path), dict[str, msgspec.Raw] | list[msgspec.Raw], path)
    if isinstance(top, dict):
        return next((name for key, name in _JSON_KEYS.items() if key in top), None)
    keys = decode_json(top[0], dict[str, msgspec.Raw], f"{path}: [0]") if top else {"image_id"}
    if "annotator" in keys and "data" not in keys:
        raise OdtkError(f"{path}: Label Studio's JSON-MIN export cannot be read; export as JSON")
    return "coco" if "image_id" in keys else "label-studio" if "data" in keys else None


def _text_format(path: Path, sample: Sequence[str]) -> str | None:
    if path.name.lower().startswith("task1_"):
        return "dota-task1"
    if not sample:
        return None
    fields = re.sub('[,;"]', " ", sample[0]).split()
    values = [_number(each) for each in fields]
    if len(fields) >= 10 and values[0] is None and None not in values[-9:]:
        return "dota-task1"
    if (
        len(fields) >= 5
        and None not in values
        and all(abs(each or 0) <= 4 for each in values[1 : 9 if len(values) >= 9 else 5])
    ):
        return "yolo"
    if len(fields) >= 8 and None not in values[:8]:
        if (path.name.lower().startswith("gt_") and not re.search(r"\s[012]$", sample[0])) or "###" in sample[0]:
            return "icdar"
        if sample[0].count(",") < 7:
            if None not in values and len(fields) == 9 and "." in fields[8]:
                raise OdtkError(f"{path}: a class number and corners in pixels is neither YOLO (0 to 1) nor DOTA")
            return "dota"
        flagged = all(len(cells := line.split(",")) == 10 and cells[9].strip() in ("0", "1", "2") for line in sample)
        return "dota" if flagged and not path.name.lower().startswith("gt_") else "icdar"
    number = next(lines(path))[0]
    raise OdtkError(f"{path}: line {number}: {sample[0][:60]!r} is not DOTA, YOLO or ICDAR")


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
