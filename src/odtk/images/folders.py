"""Finding image files, from a folder or from the names that label files give them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from odtk.errors import OdtkError
from odtk.files import PathLike

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".jp2", ".pgm", ".ppm")


def walk(folder: PathLike, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[str]:
    """The sorted names, relative and with forward slashes, of the files below a folder that are not hidden."""
    seen = set()

    def below(path: PathLike, prefix: str) -> Iterator[str]:
        if (real := os.path.realpath(path)) in seen:  # links may form a loop
            return
        seen.add(real)
        with os.scandir(path) as scan:
            entries = [each for each in scan if not each.name.startswith((".", "__MACOSX"))]
        for entry in entries:
            if entry.is_dir():
                yield from below(entry.path, f"{prefix}{entry.name}/")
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
    if not (names := walk(path)):
        raise OdtkError(f"{path}: no images in this folder (looked for {', '.join(IMAGE_SUFFIXES)})")
    return [path / name for name in names]


def without_suffix(name: str) -> str:
    """A file name less its image suffix. Other dots stay, as in `scene.v2`."""
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def _parts(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")


def _shared_folders(a: list[str], b: list[str]) -> int:
    depth = min(len(a), len(b)) - 1
    return next((n for n in range(depth) if a[-2 - n] != b[-2 - n]), depth)


def match_names(wanted: Iterable[str], known: Sequence[str], root: str = "") -> list[list[int]]:
    """For each wanted image name, the indices of the known names that fit it best: none, one, or several if in doubt.

    Letter case, the kind of slash and the suffix may differ. Among files of one name, the longest run of equal parent
    folders wins. `root` is the folder that the known names are relative to.
    """
    exact: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(known):
        exact[name].append(index)
    names = list(wanted)
    found = [exact.get(name, []) for name in names]
    if all(found):
        return found
    paths = [_parts(f"{root}/{name}") for name in known]
    by_tail: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, parts in enumerate(paths):
        stem = without_suffix(parts[-1])
        by_tail[stem,].append(index)
        by_tail[parts[-2], stem].append(index)  # keeps the search short where every folder has a 0001.jpg
    for row, name in enumerate(names):
        if found[row]:
            continue
        parts = _parts(f"/{name}")
        stem = without_suffix(parts[-1])
        options = by_tail.get((parts[-2], stem)) or by_tail.get((stem,), [])
        ranks = [(_shared_folders(parts, paths[i]), parts[-1] == paths[i][-1]) for i in options]
        best = max(ranks, default=None)
        found[row] = [i for i, rank in zip(options, ranks, strict=True) if rank == best]
    return found


def find_images(file_names: Iterable[str], folder: PathLike) -> list[list[Path]]:
    """For each name, the files in `folder` that it could mean."""
    folder, names = Path(folder), list(file_names)
    if not folder.exists():
        raise OdtkError(f"{folder}: no such file or folder")
    if folder.is_file():
        return [[folder] * len(rows) for rows in match_names(names, [folder.name])]
    paths = [folder / name for name in names]
    found = [[path] if os.path.isfile(path) else [] for path in paths]  # noqa: PTH113 (never raises on odd names)
    if lost := [row for row, each in enumerate(found) if not each]:
        known = walk(folder)
        matches = match_names([names[row] for row in lost], known, str(folder.absolute()))
        for row, options in zip(lost, matches, strict=True):
            found[row] = [folder / known[i] for i in options]
    return found


def locate_images(file_names: Iterable[str], folder: PathLike) -> list[Path]:
    """The file that each name means, allowing for Windows or stale paths, letter case and a missing suffix."""
    names = list(file_names)
    found = find_images(names, folder)
    for name, options in zip(names, found, strict=True):
        if len(options) > 1:
            raise OdtkError(f"{folder}: image {name!r} could be {options[0]} or {options[1]}; give a narrower folder")
        if not options:
            missing = sum(not each for each in found)
            raise OdtkError(f"{folder}: image {name!r} is missing ({missing} of the {len(names)} labelled images are)")
    return [options[0] for options in found]
