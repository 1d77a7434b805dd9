"""What a reader is told about the labels it is to read."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

from odtk._utils.atomic import PathLike
from odtk.formats.box_forms import BoxForm, parse_form
from odtk.images import IMAGE_SUFFIXES, find_images
from odtk.labels import LabelSet


@dataclass(frozen=True)
class LabelSource:
    path: Path  # the file or folder that the user named
    images: Path | None = None
    box_form: BoxForm | None = None
    rotated_bbox: bool = False
    truth: LabelSet | None = None  # set when the file holds detections
    split: str | None = None  # the one to take from a file that names several
    search_for_images: bool = True  # near the labels, where no folder is given

    @classmethod
    def of(cls, path: PathLike, images: PathLike | None, box_form: str | None, rotated_bbox: bool = False) -> Self:
        form = None if box_form is None else parse_form(box_form)
        return cls(Path(path), None if images is None else Path(images), form, rotated_bbox)

    @cached_property
    def image_folder(self) -> Path | None:
        """The folder that the user gave, or else one that lies where data sets usually keep their images."""
        if self.images is not None or self.truth is not None or not self.search_for_images:
            return self.images
        home = self.path.absolute() if self.path.is_dir() else self.path.absolute().parent
        for folder in (home / "images", home / "JPEGImages"):
            if folder.is_dir():
                return folder
        for folder in (home, home.parent / "images", home.parent / "JPEGImages"):
            with suppress(OSError), os.scandir(folder) as entries:
                if any(each.name.lower().endswith(IMAGE_SUFFIXES) for each in islice(entries, 1000)):
                    return folder
        return None

    def find(self, names: Sequence[str]) -> list[list[Path]]:
        """The files that each image name could mean. Unless given, a label file's own folder is not searched below."""
        if (folder := self.image_folder) is None:
            return [[] for _ in names]
        return find_images(names, folder, deep=self.images is not None or folder != self.path.absolute().parent)

    def stem_of(self, file: Path) -> str:
        """A label file's place below the folder that the user named, without its suffix."""
        depth = len(self.path.parts) if file != self.path else -1
        return "/".join((*file.parts[depth:-1], file.stem))


def split_named(name: str) -> str:
    """Which of "train", "val" and "test" a part of a data set belongs to, such as CVAT's "Validation" or "default"."""
    words = re.findall("[a-z]+", name.lower())
    if {"val", "valid", "validation", "minival", "dev", "eval"}.intersection(words):
        return "val"
    return "test" if {"test", "testing"}.intersection(words) else "train"
