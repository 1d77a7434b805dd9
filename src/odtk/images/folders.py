"""Finding image files, from a folder or from the names that label files give them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".jp2", ".pgm", ".ppm")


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
    if not (names := walk(path)):
        raise OdtkError(f"{path}: no images in this folder (looked for {', '.join(IMAGE_SUFFIXES)})")
    return [path / name for name in names]


def without_suffix(name: str) -> str:
    """A file name less its image suffix. Other dots stay, as in `scene.v2`."""
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def _split(name: str) -> tuple[tuple[str, ...], str]:
    """A name's folders, innermost first, and its last part, with all that may differ between systems evened out."""
    *folders, last = unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")
    return tuple(each for each in reversed(folders) if each.strip(".")), last


def match_image_names(wanted: Iterable[str], known: Sequence[str], root: str = "") -> list[list[int]]:
    """For each wanted image name, the indices of the known names that fit it best: none, one, or several if in doubt.

    Letter case, the kind of slash and the suffix may differ. Of a name's folders, as many count as are known, so a
    stale start is dropped but train/1.jpg never stands in for val/1.jpg. `root` is where the known names start from.
    """
    exact: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(known):
        exact[name].append(index)
    names = list(wanted)
    found = [exact.get(name, []) for name in names]
    if all(found):
        return found
    paths = [_split(f"{root}/{name}") for name in known]
    folders: dict[tuple[str, ...], dict[str, list[int]]] = defaultdict(dict)  # the files in each, by stem
    for index, (folder, last) in enumerate(paths):
        folders[folder].setdefault(without_suffix(last), []).append(index)
    endings = defaultdict(list)
    for folder in folders:
        for depth in range(len(folder) + 1):
            endings[folder[:depth]].append(folder)

    @cache
    def files_in(ending: tuple[str, ...]) -> dict[str, list[int]]:
        files: dict[str, list[int]] = defaultdict(list)
        for folder in endings[ending]:
            for stem, indices in folders[folder].items():
                files[stem] += indices
        return files

    for row, name in enumerate(names):
        if not found[row]:
            folder, last = _split(name)
            ending = next((folder[:depth] for depth in range(len(folder), 0, -1) if folder[:depth] in endings), ())
            options = files_in(ending).get(without_suffix(last), [])
            found[row] = [index for index in options if paths[index][1] == last] or options
    return found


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
        for row, options in zip(lost, match_image_names([names[row] for row in lost], known, root), strict=True):
            if len(options) == 1 or not found[row]:
                found[row] = [folder / known[i] for i in options]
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
        if (other := claimed.setdefault(str(options[0]), name)) != name and _split(other)[0] != _split(name)[0]:
            raise OdtkError(f"{folder}: images {other!r} and {name!r} both lead to {options[0]}; one is missing")
    return [options[0] for options in found]


match_names = match_image_names  # goes once its last user has switched
