"""Finding image files, from a folder or from the names that label files give them."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError
from odtk.images.names import IMAGE_SUFFIXES, ImageName, match_image_names, without_suffix

logger = logging.getLogger(__name__)

_UNREADABLE_SUFFIXES = (".jxl", ".exr", ".tga", ".psd", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".ecw", ".sid")


def walk(folder: PathLike, suffixes: tuple[str, ...] = IMAGE_SUFFIXES, deep: bool = True) -> list[str]:
    """The sorted names, relative and with forward slashes, of the files below a folder that are not hidden."""
    seen = set()

    def below(path: PathLike, prefix: str) -> Iterator[str]:
        if (real := os.path.realpath(path)) in seen:  # links may form a loop
            return
        seen.add(real)
        try:
            with os.scandir(path) as scan:
                entries = [each for each in scan if not each.name.startswith((".", "__MACOSX", "lost+found"))]
        except OSError as error:
            raise OdtkError(f"{path}: {error.strerror}") from error
        for entry in entries:
            if entry.is_dir():
                yield from below(entry.path, f"{prefix}{entry.name}/") if deep else ()
            elif entry.name.lower().endswith(suffixes):
                yield prefix + entry.name
        seen.remove(real)

    return sorted(below(folder, ""))


def list_images(folder_or_file: PathLike) -> list[Path]:
    """Every image below a folder, sorted, or the one file given."""
    path = Path(folder_or_file)
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise OdtkError(f"{path}: no such file or folder")
    files = walk(path, IMAGE_SUFFIXES + _UNREADABLE_SUFFIXES)
    if not (names := [name for name in files if name.lower().endswith(IMAGE_SUFFIXES)]):
        raise OdtkError(f"{path}: no images in this folder (looked for {', '.join(IMAGE_SUFFIXES)})")
    if len(names) < len(files):
        stems = set(map(without_suffix, names))  # a camera's raw file beside its JPEG is no loss
        others = (name for name in files if name.lower().endswith(_UNREADABLE_SUFFIXES))
        if left_out := [name for name in others if name.rpartition(".")[0] not in stems]:
            logger.warning(
                f"{path}: left out {len(left_out):,} image(s) of a type that odtk cannot read, such as {left_out[0]}; "
                "convert them to JPEG, PNG or TIFF"
            )
    return [path / name for name in names]


def find_images(file_names: Iterable[str], folder: PathLike, deep: bool = True) -> list[list[Path]]:
    """For each name, the files that it could mean. A path that leads out of `folder` counts only if none in it fits."""
    folder, names = Path(folder), list(file_names)
    if not folder.exists():
        raise OdtkError(f"{folder}: no such file or folder")
    if folder.is_file():
        return [[folder] * len(rows) for rows in match_image_names(names, [folder.name])]
    root = str(folder.absolute())
    found = [[folder / name] if os.path.isfile(os.path.join(root, name)) else [] for name in names]  # noqa: PTH113, PTH118
    lost = [
        row
        for row, name in enumerate(names)
        if not found[row] or (name.startswith(("/", "..")) and not name.startswith(f"{root}/"))
    ]
    if lost:
        known = walk(folder, deep=deep)
        matches = match_image_names(names, known, root)  # all of them, since those that are found show the layout
        for row in lost:
            if len(matches[row]) == 1 or not found[row]:
                found[row] = [folder / known[index] for index in matches[row]]
    return found


def locate_images(file_names: Iterable[str], folder: PathLike) -> list[Path]:
    """The file that each name means, allowing for Windows or stale paths, letter case and a missing suffix."""
    names = list(file_names)
    found = find_images(names, folder)
    claimed: dict[str, str] = {}
    for name, options in zip(names, found, strict=True):
        if len(options) > 1:
            raise OdtkError(f"{folder}: image {name!r} could be {options[0]} or {options[1]}; give a narrower folder")
        if not options:
            missing = sum(not each for each in found)
            raise OdtkError(f"{folder}: image {name!r} is missing ({missing} of the {len(names)} labelled images are)")
        other = claimed.setdefault(str(options[0]), name)
        if other != name and ImageName.parse(other).folders != ImageName.parse(name).folders:
            raise OdtkError(f"{folder}: images {other!r} and {name!r} both lead to {options[0]}; one is missing")
    return [options[0] for options in found]
