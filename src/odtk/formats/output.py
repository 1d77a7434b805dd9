"""What writers share: safe names, and files and folders that appear whole or not at all."""

import logging
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from odtk._utils.atomic import replacing, replacing_folder, writing
from odtk.errors import OdtkError
from odtk.images.folders import walk
from odtk.images.names import without_suffix
from odtk.labels import ImageInfo, LabelSet

logger = logging.getLogger(__name__)

UNFINISHED_MARKER = ".odtk-unfinished"  # stands in a folder while its files are replaced one by one

_NOT_ON_WINDOWS = [*range(32), *map(ord, '<>:"|?*')]
_UNSAFE = dict.fromkeys([*_NOT_ON_WINDOWS, *map(ord, "/\\\x85\u2028\u2029")], "_")
_ILLEGAL_HERE = frozenset(map(chr, _NOT_ON_WINDOWS if os.name == "nt" else [0]))


def safe_name(name: str) -> str:
    """One part of a path, which can neither lead elsewhere nor be hidden, on any system."""
    name = name.translate(_UNSAFE)
    return f"_{name}" if name[:1] in ("", ".") else name


def write_file(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def stems(images: Sequence[ImageInfo]) -> list[str]:
    """A relative name for each image's label file: the image's own, with its folders only where names repeat.

    The last part is never changed, because the labels would then match no image.
    """
    paths = [without_suffix(each.file_name).replace("\\", "/").split("/") for each in images]
    names = [parts[-1] for parts in paths]
    for image, name in zip(images, names, strict=True):
        if name[:1] in ("", ".") or not _ILLEGAL_HERE.isdisjoint(name):
            raise OdtkError(f"image {image.file_name!r} cannot give its name to a label file; rename it, or write COCO")
    if len({name.casefold() for name in names}) < len(names):
        names = [
            "/".join([*(_folder_name(each) for each in parts[:-1] if each.strip(".")), parts[-1]]) for parts in paths
        ]
    counts = Counter(name.casefold() for name in names)
    if clash := [each.file_name for each, name in zip(images, names, strict=True) if counts[name.casefold()] > 1]:
        raise OdtkError(f"images {clash[0]!r} and {clash[1]!r} would share one label file; rename one, or write COCO")
    return names


def _folder_name(name: str) -> str:
    return name if not name.startswith(".") and _ILLEGAL_HERE.isdisjoint(name) else safe_name(name)


def files_by_image(labels: LabelSet, lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The name and the text of each image's label file, given a line for each object."""
    for image, stem in enumerate(stems(labels.images)):
        yield f"{stem}.txt", "".join([lines[row] for row in labels.rows_of(image).tolist()])


def format_rows(rows: np.ndarray, digits: int) -> list[str]:
    """Each row of numbers, or of corners, as text with spaces between."""
    rows = rows.reshape(len(rows), -1) if len(rows) else rows
    return [" ".join([f"%.{digits}f"] * len(row)) % tuple(row) for row in rows.tolist()]


def text_files_in(folder: Path) -> list[Path]:
    return [folder / name for name in walk(folder, (".txt",))] if folder.is_dir() else []


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Write text files into a folder, all of them or none. Other files that it holds stay as they are."""
    with writing(folder):
        others = _other_text_files(folder, files)
        if others is None:
            _write_one_by_one(folder, files)
        else:
            with replacing_folder(folder) as scratch:
                _fill(scratch, files)
                for name in others:
                    shutil.copy2(folder / name, scratch / name)
    if older := [name for name in walk(folder, (".txt",)) if name not in files]:
        logger.warning(f"{folder}: also holds {len(older):,} older text files, such as {older[0]}, left as they were")


def _fill(folder: Path, files: Mapping[str, str]) -> None:
    for below in {name.rpartition("/")[0] for name in files}:
        (folder / below).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())


def _other_text_files(folder: Path, files: Mapping[str, str]) -> list[str] | None:
    """What else the folder holds, or None if it cannot be swapped for a new one or holds more than text files."""
    if not folder.exists():
        return []
    real = folder.resolve()
    if os.path.ismount(real) or not os.access(real.parent, os.W_OK) or Path.cwd().is_relative_to(real):
        return None
    names = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not (entry.is_file(follow_symlinks=False) and entry.name.endswith(".txt")):
                return None
            names.append(entry.name)
    return [name for name in names if name not in files]


def _write_one_by_one(folder: Path, files: Mapping[str, str]) -> None:
    """Write every file aside first, so that a full disk changes nothing, and mark the folder while they move in."""
    subfolders = {folder / name.rpartition("/")[0] for name in files}
    for each in subfolders:
        if not each.resolve().is_relative_to(folder.resolve()):
            raise OdtkError(f"{each}: is a link that leads out of {folder}")
    with tempfile.TemporaryDirectory(".part", ".", folder) as scratch:
        _fill(Path(scratch), files)
        (folder / UNFINISHED_MARKER).touch()
        for each in subfolders:
            each.mkdir(parents=True, exist_ok=True)
        for name in files:
            if (target := folder / name).is_symlink():
                write_file(target, files[name].encode())
            else:
                Path(scratch, name).replace(target)
        (folder / UNFINISHED_MARKER).unlink()
