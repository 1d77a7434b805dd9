"""Telling a label file's format from its content, and finding the label files in a folder."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from odtk.errors import OdtkError
from odtk.formats.format import Format, Preview
from odtk.formats.kinds import FORMATS
from odtk.formats.kinds.dota import DOTA
from odtk.formats.kinds.masks import MASKS
from odtk.formats.output import UNFINISHED_MARKER
from odtk.formats.source import LabelSource
from odtk.formats.text import read_start
from odtk.images.folders import walk
from odtk.images.names import without_suffix

# Masks are images, so they count only in a folder that has no other labels.
_SUFFIXES = tuple({suffix for each in FORMATS if each is not MASKS for suffix in each.suffixes})
# Names of the files that data sets keep beside their labels. The name alone never rules a file out.
_COMPANION = re.compile(
    r"(readme(\..*)?|licen[cs]e|classes|labels|labelmap|notes|train|trainval|val|valid|validation|test|sysdata)"
    r"\.(txt|xml|json)|.*\.(aux|shp)\.xml",
    re.IGNORECASE,
)


class _UnknownFormat(OdtkError):
    """A file is not damaged, but is in none of the formats."""


def detect(source: LabelSource) -> tuple[Format, list[Path]]:
    """The format of the labels, and the files that hold them."""
    path = source.path
    for folder in (path, path.parent) if path.is_dir() else (path.parent,):
        if (folder / UNFINISHED_MARKER).exists():
            raise OdtkError(f"{folder}: odtk was stopped while it replaced these labels; write them again")
    if path.is_dir():
        return _in_folder(source)
    preview = Preview(path)
    if found := _format_of(preview):
        return found, [path]
    if _is_blank_text(preview):
        return DOTA, [path]  # an image without objects
    raise _unknown(preview) if preview.start else OdtkError(f"{path}: the file is empty")


def _format_of(preview: Preview) -> Format | None:
    return next((each for each in FORMATS if each.recognise(preview)), None)


def _is_blank_text(preview: Preview) -> bool:
    return preview.suffix == ".txt" and not (
        preview.lines or preview.xml_root or preview.start.startswith((b"{", b"["))
    )


def _unknown(preview: Preview) -> OdtkError:
    example = f" (it has the line {preview.lines[0][:60]!r})" if preview.lines else ""
    titles = "; ".join(sorted({each.title for each in FORMATS}, key=str.casefold))
    return _UnknownFormat(f"{preview.path}: not a known format{example}. These are: {titles}")


def _in_folder(source: LabelSource) -> tuple[Format, list[Path]]:
    folder = source.path
    by_suffix = defaultdict(list)
    for file in _candidates(source):
        by_suffix[file.suffix.lower()].append(file)
    found: dict[Format, list[Path]] = defaultdict(list)
    unread: list[tuple[list[Path], OdtkError]] = []
    blank: list[Path] = []
    for files in by_suffix.values():
        try:
            if (kind := _format_of_group(files)) is None:
                blank += files
            else:  # its reader refuses any of the files that is in another format
                found[kind] += files
        except OdtkError as error:
            if not isinstance(error, _UnknownFormat) and any(_have_images(source, files)):
                raise  # damaged labels must not be passed over for sound ones in another format
            unread.append((files, error))
    _prefer_index(found)
    if len(found) > 1:
        kinds = " and ".join(f"{kind.name} ({files[0]})" for kind, files in found.items())
        raise OdtkError(f"{folder}: holds labels in several formats, {kinds}; name one file or folder")
    if found:
        return found.popitem()
    masks = [folder / name for name in walk(folder, MASKS.suffixes)]
    for files, fault in unread:
        if not masks or not isinstance(fault, _UnknownFormat) or _describe_any(files, masks):
            raise fault
    if blank:
        return DOTA, blank
    if masks:
        return MASKS, masks
    raise OdtkError(f"{folder}: no label files or masks in this folder")


def _describe_any(files: Sequence[Path], images: Sequence[Path]) -> bool:
    """Whether files of an unknown format are named after these images or mention them, which are then no masks."""
    start = read_start(files[0])
    named_after = {without_suffix(each.stem) for each in files}
    return any(each.stem in named_after or os.fsencode(each.name) in start for each in images)


def _format_of_group(files: Sequence[Path]) -> Format | None:
    """The format of the first of these files that has one, or None if they are all text files without objects."""
    unknown = None
    for preview in map(Preview, files):
        if found := _format_of(preview):
            return found
        if not _is_blank_text(preview):
            unknown = unknown or preview
    if unknown:
        raise _unknown(unknown)
    return None


def _candidates(source: LabelSource) -> list[Path]:
    """The files in a folder that may be labels. `test.txt` may be a list of images, or the labels of `test.jpg`."""
    files = [source.path / name for name in walk(source.path, _SUFFIXES) if "imagesets/" not in name.lower()]
    suspects = [each for each in files if _COMPANION.fullmatch(each.name) and not _holds_labels(each)]
    companions = {each for each, named in zip(suspects, _have_images(source, suspects), strict=True) if not named}
    return [each for each in files if each not in companions] if companions else files


def _holds_labels(file: Path) -> bool:
    with suppress(OdtkError):
        return _format_of(Preview(file)) is not None
    return False


def _have_images(source: LabelSource, files: Sequence[Path]) -> list[bool]:
    """Whether each file has the name of an image."""
    return [bool(each) for each in source.find([source.stem_of(file) for file in files])] if files else []


def _prefer_index(found: dict[Format, list[Path]]) -> None:
    """Let a file such as YOLO's data.yaml stand for the files that it lists, or drop it if it lists none."""
    for kind in [each for each in found if each.indexes and len(found) > 1]:
        files = [each for each in found.pop(kind) if kind.recognise(Preview(each))]
        listed = [each for each in found if each.name in kind.indexes]
        if len(files) == len(listed) == 1 and kind.splits and kind.splits(files[0], None):
            del found[listed[0]]
            found[kind] = files
