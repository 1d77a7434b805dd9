"""The files of `--draw` and `--crops`. Each has a comment inside that marks it as odtk's; no other file is touched."""

import itertools
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from odtk.detections import Detections
from odtk.formats import safe_name
from odtk.images import without_suffix, write_image
from odtk.images.codecs import has_comment

_MARK = "Written by odtk infer"
_PICTURE_NAME = re.compile(r".*_boxes(_\d+)?\.jpg")
_CROP_NAME = re.compile(r"(.*)_crop\d{4,}_.*\.(png|tif)")
# Most file systems allow 255 bytes in a name. These leave room for "_crop0001_", a number and the suffix.
_MAX_STEM_BYTES = 170
_MAX_CLASS_BYTES = 60


def is_earlier_output(path: Path, draw: Path | None, crops: Path | None) -> bool:
    """Whether an earlier run left this file in the folder for pictures or in the one for crops."""
    for folder, pattern in ((draw, _PICTURE_NAME), (crops, _CROP_NAME)):
        if folder is not None and pattern.fullmatch(path.name) and path.resolve().is_relative_to(folder.resolve()):
            return has_comment(path, _MARK)
    return False


class PictureWriter:
    """Saves the pictures and crops of a job's images. Several threads may use it, on different images."""

    def __init__(self, names: Sequence[str], paths: Sequence[Path], draw: Path | None, crops: Path | None) -> None:
        self._stems, self._paths, self._draw, self._crops = _unique_stems(names), paths, draw, crops
        self._earlier_crops: dict[Path, list[Path]] = defaultdict(list)
        for path in crops.rglob("*_crop*") if crops else ():
            if match := _CROP_NAME.fullmatch(path.name):
                self._earlier_crops[path.parent / match[1]].append(path)

    def save(self, index: int, found: Detections) -> None:
        """Write the picture and the crops of the job's `index`-th image, in place of its earlier ones."""
        image, stem = self._paths[index], self._stems[index]
        if self._draw is not None:
            self._write(self._draw / f"{stem}_boxes", ".jpg", found.draw(image))
        if self._crops is None:
            return
        for path in self._earlier_crops.get(self._crops / stem, ()):
            if self._may_replace(path):
                path.unlink(missing_ok=True)
        for number, (pixels, label) in enumerate(zip(found.crops(image), found.labels, strict=True), 1):
            name = _shortened(safe_name(found.names[label]), _MAX_CLASS_BYTES)
            fits_png = pixels.shape[2] in (1, 3) and pixels.dtype in (np.uint8, np.uint16)
            self._write(self._crops / f"{stem}_crop{number:04}_{name}", ".png" if fits_png else ".tif", pixels)

    def _write(self, stem: Path, suffix: str, pixels: np.ndarray) -> None:
        """Where a file of the user's has the name, ours gets a number: NAME_boxes_2.jpg."""
        endings = itertools.chain([suffix], (f"_{number}{suffix}" for number in itertools.count(2)))
        paths = (stem.with_name(stem.name + ending) for ending in endings)
        write_image(next(path for path in paths if not os.path.lexists(path) or self._may_replace(path)), pixels, _MARK)

    def _may_replace(self, path: Path) -> bool:
        return has_comment(path, _MARK) and path.resolve() not in self._inputs

    @cached_property
    def _inputs(self) -> set[Path]:
        """The job's own images that are named like its outputs. A label file may list an earlier run's crops."""
        names = (_PICTURE_NAME, _CROP_NAME)
        return {path.resolve() for path in self._paths if any(pattern.fullmatch(path.name) for pattern in names)}


def _unique_stems(names: Sequence[str]) -> list[str]:
    """For each image, a relative path that stays inside its folder and that no other image has, in any letter case."""
    parts = ([safe_name(part) for part in re.split(r"[\\/]", name) if part.strip(".")] for name in names)
    paths = ["/".join(each) for each in parts]
    counts = Counter(without_suffix(path).casefold() for path in paths)
    stems = [without_suffix(path) if counts[without_suffix(path).casefold()] == 1 else path for path in paths]
    counts = Counter(stem.casefold() for stem in stems)
    stems = [
        stem if counts[stem.casefold()] == 1 else f"{stem}_{_checksum(name)}"
        for stem, name in zip(stems, names, strict=True)
    ]
    return ["/".join(_shortened(part, _MAX_STEM_BYTES) for part in stem.split("/")) for stem in stems]


def _shortened(name: str, max_bytes: int) -> str:
    """A long name keeps its start, and a checksum of the whole keeps it apart from others."""
    if len(encoded := os.fsencode(name)) <= max_bytes:
        return name
    ending = f"_{_checksum(name)}"
    return encoded[: max_bytes - len(ending)].decode(errors="ignore") + ending


def _checksum(name: str) -> str:
    return f"{zlib.crc32(os.fsencode(name)):08x}"
