"""The record that describes a label format, and what its functions are handed."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec

from odtk.formats.source import LabelSource
from odtk.formats.text import decode_json, object_lines, read_bytes, read_start, read_xml
from odtk.labels import LabelSet

_PREVIEW_LINES = 50


class Preview:
    """What a file looks like, for `Format.recognise`. Each part is read once, and is empty for another kind of file."""

    def __init__(self, path: Path) -> None:
        self.path, self.suffix, self.start = path, path.suffix.lower(), read_start(path)

    @cached_property
    def _syntax(self) -> Literal["xml", "json", "lines", "other"]:
        if not self.start:
            return "other"
        if self.start.startswith(b"<") or self.suffix == ".xml":
            return "xml"
        if self.start.startswith((b"{", b"[")) or self.suffix in (".json", ".geojson"):
            return "json"
        return "lines" if self.suffix in (".txt", ".csv", ".tsv") or b"\0" not in self.start else "other"

    @cached_property
    def xml_root(self) -> str:
        """The tag of the root element."""
        if self._syntax != "xml":
            return ""
        root = re.match(rb"(?:<\?[^>]*>\s*)?<(\w+)", self.start)
        return root[1].decode() if root else read_xml(self.path).tag

    @cached_property
    def _json(self) -> tuple[dict[str, bytes], Collection[str] | None]:
        if self._syntax != "json":
            return {}, None
        top = decode_json(read_bytes(self.path), dict[str, msgspec.Raw] | list[msgspec.Raw], self.path)
        if isinstance(top, dict):
            return {key: bytes(memoryview(value)[:1]) for key, value in top.items()}, None
        if top and not bytes(top[0]).startswith(b"{"):
            return {}, None
        return {}, set(decode_json(top[0], dict[str, msgspec.Raw], f"{self.path}: [0]")) if top else ()

    def has_json_list(self, key: str) -> bool:
        """Whether the file is a JSON object with a list under this key."""
        return self._json[0].get(key) == b"["

    def has_json_object(self, key: str) -> bool:
        return self._json[0].get(key) == b"{"

    @property
    def first_entry_keys(self) -> Collection[str] | None:
        """For a JSON list of objects, the keys of the first, if there is one. None for any other file."""
        return self._json[1]

    @cached_property
    def lines(self) -> list[str]:
        """The first lines of a text file of one object a line."""
        if self._syntax != "lines" or self.suffix in (".yaml", ".yml"):
            return []
        return [line for _, line in islice(object_lines(self.path), _PREVIEW_LINES)]

    @cached_property
    def numbers(self) -> list[float | None]:
        """The fields of the first of those lines, with None for each that is not a number."""
        return [_number(each) for each in re.sub('[,;"]', " ", self.lines[0]).split()] if self.lines else []


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


@dataclass(frozen=True)
class Destination:
    """Where and how to write. The caller has already decided that what is there may be replaced."""

    path: Path
    images: Path | None = None  # the image folder, for formats that need more of an image than its size
    clip: bool = True  # in a format whose coordinates must lie within the image


type Feature = Literal["scores", "ignore", "crowd", "heading", "ids", "outlines"]


@dataclass(frozen=True)
class Format:
    """All that the rest of odtk knows about one format. Those that are only read leave out the second half."""

    name: str
    title: str  # as messages list it
    suffixes: tuple[str, ...]  # of the files that are tried in a folder
    recognise: Callable[[Preview], bool]
    read: Callable[[LabelSource, Sequence[Path]], LabelSet]
    single_file: bool = False  # one file holds a whole data set, so a folder may hold only one
    splits: Callable[[Path, Path | None], set[str]] | None = None  # those that a file names, given the image folder
    indexes: tuple[str, ...] = ()  # formats whose files this one lists, and which it stands for in a folder

    write: Callable[[LabelSet, Destination], None] | None = None
    output_suffixes: tuple[str, ...] = ()  # those that choose this format for an output
    aliases: tuple[str, ...] = ()
    keeps: tuple[Feature, ...] = ()  # what is read back, besides images, classes and boxes
    writes_folder: bool = False
    replaces: Callable[[Path], Sequence[Path]] = lambda path: [path]  # the files that writing to a path may replace
    is_own_result: Callable[[Path], bool] | None = None  # whether such a file holds only detections that odtk wrote
    for_scoring: bool = False  # results in it are meant for computing AP, so they keep low scores
    georeferenced: bool = False  # it holds map coordinates, so its images must have a place on the map
