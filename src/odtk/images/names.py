"""The one rule for telling which file an image name means, when a label file was written on another machine."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".jp2", ".pgm", ".ppm"),
    *(".avif", ".heic", ".heif", ".gif"),
)

_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")  # how Python holds the bytes of a file name that are not UTF-8
_MASK_FOLDER = re.compile(r"(^|[\W_])(masks?|gt|ground.?truth)($|[\W_\d])|^segmentation")


def portable_name(name: str) -> str:
    """A file name that any text file can hold. Bytes that are not UTF-8 are written as in a URL: `caf%E9.jpg`."""
    return name if name.isascii() else _UNDECODED_BYTE.sub(lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)


def without_suffix(name: str) -> str:
    """A file name less its image suffix. Other dots stay, as in `scene.v2`."""
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


class ImageName(NamedTuple):
    """The parts of a name, without what may differ between systems: letter case, Unicode form and the kind of slash."""

    folders: tuple[str, ...]  # innermost first
    stem: str
    suffix: str

    @classmethod
    def parse(cls, name: str) -> "ImageName":
        *folders, last = unicodedata.normalize("NFC", portable_name(name)).casefold().replace("\\", "/").split("/")
        stem = without_suffix(last)
        return cls(tuple(each for each in reversed(folders) if each.strip(".")), stem, last[len(stem) :])

    def unnamed_folders(self, wanted: "ImageName") -> tuple[str, ...]:
        """The folders of this file that the wanted name does not mention."""
        return tuple(each for each in self.folders if each not in wanted.folders)

    def is_same_as(self, wanted: "ImageName") -> bool:
        """Whether this file, which has the wanted stem, is in the place and of the type that the name gives."""
        return wanted.suffix in ("", self.suffix) and not self.unnamed_folders(wanted)


def match_image_names(wanted: Iterable[str], known: Sequence[str], root: str = "") -> list[list[int]]:
    """For each wanted image name, the indices of the known names that fit it best: none, one, or several if in doubt.

    Letter case, the kind of slash and the suffix may differ. Of a name's folders, as many count as are known, so a
    stale start is dropped but train/1.jpg never stands in for val/1.jpg. Nor does a mask or a thumbnail stand in for
    an image that is missing. `root` is where the known names start from.
    """
    exact: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(known):
        exact[name].append(index)
    names = list(wanted)
    matches = [exact.get(name, []) for name in names]
    if all(matches):
        return matches
    parsed, files = [ImageName.parse(name) for name in names], [ImageName.parse(name) for name in known]
    by_folder = _FolderIndex(files, ImageName.parse(f"{root}/").folders)
    matches = [match or by_folder.candidates(name) for match, name in zip(matches, parsed, strict=True)]
    return _without_companions(parsed, files, matches)


class _FolderIndex:
    """Finds the files that have a name's stem, in the folders whose paths end as the name's does."""

    def __init__(self, files: Sequence[ImageName], root: tuple[str, ...]) -> None:
        self._files = files
        self._in_folder: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, file in enumerate(files):
            self._in_folder[file.folders + root].append(index)
        self._ending_with = defaultdict(list)
        for folder in self._in_folder:
            for depth in range(len(folder) + 1):
                self._ending_with[folder[:depth]].append(folder)
        self._by_stem: dict[tuple[str, ...], dict[str, list[int]]] = {}

    def candidates(self, name: ImageName) -> list[int]:
        endings = (name.folders[:depth] for depth in range(len(name.folders), 0, -1))
        ending = next((each for each in endings if each in self._ending_with), ())
        if ending not in self._by_stem:
            self._by_stem[ending] = defaultdict(list)
            for folder in self._ending_with.get(ending, ()):
                for index in self._in_folder[folder]:
                    self._by_stem[ending][self._files[index].stem].append(index)
        options = self._by_stem[ending].get(name.stem, [])
        if len(options) < 2:
            return options
        options = [index for index in options if self._files[index].suffix == name.suffix] or options
        return [index for index in options if self._files[index].is_same_as(name)] or options


def _without_companions(
    names: Sequence[ImageName], files: Sequence[ImageName], matches: list[list[int]]
) -> list[list[int]]:
    """Drop the matches that only share a stem with the image, as masks, depth maps and thumbnails do."""
    is_sure = [len(match) == 1 and files[match[0]].is_same_as(name) for name, match in zip(names, matches, strict=True)]
    if all(is_sure):
        return matches
    taken = {match[0] for match, sure in zip(matches, is_sure, strict=True) if sure}
    taken_stems = {files[index].stem for index in taken}
    # A group is the files of one type in one folder. It is a companion if it mostly repeats the stems of found images.
    group_sizes = Counter((file.folders, file.suffix) for file in files)
    repeats = Counter(
        (file.folders, file.suffix)
        for index, file in enumerate(files)
        if file.stem in taken_stems and index not in taken
    )

    def may_stand_in(file: ImageName, name: ImageName) -> bool:
        if 2 * repeats[file.folders, file.suffix] >= group_sizes[file.folders, file.suffix]:
            return False
        if file.suffix == name.suffix or not (elsewhere := file.unnamed_folders(name)):
            return True
        if name.suffix and taken:  # the images have not all been moved and converted, so this one has not either
            return False
        return file.suffix in (".jpg", ".jpeg") or not any(map(_MASK_FOLDER.search, elsewhere))

    return [
        [index for index in match if files[index].is_same_as(name) or may_stand_in(files[index], name)]
        for name, match in zip(names, matches, strict=True)
    ]
