"""DOTA: one text file an image, `x1 y1 ... x4 y4 class difficult`; and Task 1 results, one file a class."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from odtk.errors import OdtkError
from odtk.formats import output
from odtk.formats.collector import Attributes, Collector
from odtk.formats.format import Destination, Format, Preview
from odtk.formats.outlines import corners_of
from odtk.formats.source import LabelSource
from odtk.formats.text import object_lines, to_numbers
from odtk.images.names import portable_name
from odtk.labels import LabelSet

logger = logging.getLogger(__name__)

_DIFFICULT = {"0": False, "1": True, "2": True}  # the development kit's cutter gives 2 to objects that it has cut
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_TASK1_PREFIX = "task1_"
_OWN_TASK1_LINE = re.compile(r".+ -?\d+\.\d{8}( -?\d+\.\d{3}){8}")
MAX_RELATIVE = 4  # no coordinate that is relative to the image's size goes past this


def starts_with_corners(file: Preview) -> bool:
    """Whether the first line starts with eight coordinates in pixels."""
    corners = [abs(each) for each in file.numbers[:8] if each is not None]
    return len(corners) == 8 and not all(each <= MAX_RELATIVE for each in corners)


def recognise(file: Preview) -> bool:
    """A class may be a whole number, but further numbers, as in UCAS-AOD, belong to some other format."""
    if not starts_with_corners(file):
        return False
    rest = file.numbers[8:]
    if len(rest) == 1 and rest[0] is not None and not rest[0].is_integer():
        raise OdtkError(f"{file.path}: a class number and corners in pixels is neither YOLO (0 to 1) nor DOTA")
    return len(rest) <= 2 or None in rest


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    found = Collector(source)
    for file in files:
        found.image(f"{file}: line {{}}", source.stem_of(file))
        add_objects(found, file)
    return found.finish()


def add_objects(found: Collector, file: Path) -> None:
    """Add a file's objects to the current image."""
    checked_names = set()
    for number, line in object_lines(file):
        fields = line.split()
        if len(fields) < 9 or fields[0][-1] in ",;":
            fields = re.sub("[,;]", " ", line).split()
        try:
            if len(fields) < 9:
                raise OdtkError(f"expected 8 coordinates and a class, not {line[:80]!r}")
            flagged = len(fields) > 9 and fields[-1] in _DIFFICULT
            name = " ".join(fields[8:-1] if flagged else fields[8:])
            if name not in checked_names:
                if len(fields) > 9 and not flagged and _NUMBER.fullmatch(fields[-1]):
                    raise OdtkError(f"the difficult flag is {fields[-1]}; expected 0, 1 or 2")
                if _NUMBER.fullmatch(fields[8]) and (" " in name or "." in name):
                    raise OdtkError(f"expected a class after 8 coordinates, but {fields[8][:60]} is another number")
                checked_names.add(name)
            found.quad(Attributes(name, number, flagged and _DIFFICULT[fields[-1]]), to_numbers(fields[:8]))
        except OdtkError as error:
            raise found.fault(number, error) from None


def recognise_task1(file: Preview) -> bool:
    if file.path.name.lower().startswith(_TASK1_PREFIX) and not file.lines:
        return file.suffix == ".txt"
    values = file.numbers
    if len(values) < 10 or None in values[-9:] or len(file.lines[0].split()) < 10:
        return False
    return values[0] is None or file.path.name.lower().startswith(_TASK1_PREFIX)  # an image may be named by a number


def read_task1(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    found = Collector(source)
    for file in files:
        name = re.sub(f"(?i)^{_TASK1_PREFIX}", "", file.stem)
        place = f"{file}: line {{}}"
        for number, line in object_lines(file):
            image, *values = line.rsplit(None, 9)
            found.image(place, image, again=True)
            with found.entry(number):
                if len(values) != 9:
                    raise OdtkError(f"expected an image, a score and 8 coordinates, not {line[:80]!r}")
                score, *corners = to_numbers(values)
                found.quad(Attributes(name, number, score=score), corners)
    return found.finish()


def _class_names(labels: LabelSet) -> list[str]:
    """The names as single words that can also name a file."""
    names = [output.safe_name("-".join(each.name.split())) for each in labels.categories]
    if len({name.casefold() for name in names}) < len(names):
        raise OdtkError(f"{labels.source}: two classes would have one name in DOTA's format; rename one")
    if changed := [(each.name, name) for each, name in zip(labels.categories, names, strict=True) if each.name != name]:
        logger.warning(f"DOTA's class names are single words: {changed[0][0]!r} is written as {changed[0][1]!r}")
    return names


def write(labels: LabelSet, to: Destination) -> None:
    names = _class_names(labels)
    corners = output.format_rows(corners_of(labels.boxes, labels.quads), 3)
    rows = zip(corners, labels.labels.tolist(), (labels.ignore | labels.crowd).tolist(), strict=True)
    text = [f"{points} {names[label]} {difficult:d}\n" for points, label, difficult in rows]
    output.write_folder(to.path, dict(output.files_by_image(labels, text)))


def write_task1(labels: LabelSet, to: Destination) -> None:
    if labels.scores is None:
        raise OdtkError(f"{labels.source}: Task 1 results need scores, and these are labels; use the format dota")
    stems, names = list(map(portable_name, output.stems(labels.images))), _class_names(labels)
    if broken := [each for each in stems if len(f"{each} ".splitlines()) > 1]:
        raise OdtkError(f"{to.path}: the name {broken[0]!r} has a line break, so it cannot be written here")
    files: list[list[str]] = [[] for _ in names]
    corners = output.format_rows(corners_of(labels.boxes, labels.quads), 3)
    for image, label, score, points in zip(labels.image_index, labels.labels, labels.scores, corners, strict=True):
        files[label].append(f"{stems[image]} {score:.8f} {points}\n")
    output.write_folder(to.path, {f"Task1_{name}.txt": "".join(rows) for name, rows in zip(names, files, strict=True)})


def _task1_files(folder: Path) -> list[Path]:
    return [each for each in output.text_files_in(folder) if each.name.lower().startswith(_TASK1_PREFIX)]


def _is_own_task1(path: Path) -> bool:
    """The format has no room for a mark, but other tools write other numbers of digits."""
    return all(_OWN_TASK1_LINE.fullmatch(line) for _, line in object_lines(path))


DOTA = Format(
    "dota",
    "DOTA labels and Task 1 results",
    (".txt",),
    recognise,
    read,
    write=write,
    keeps=("ignore",),
    writes_folder=True,
    replaces=output.text_files_in,
)
DOTA_TASK1 = Format(
    "dota-task1",
    DOTA.title,
    (".txt",),
    recognise_task1,
    read_task1,
    write=write_task1,
    aliases=("task1",),
    keeps=("scores",),
    writes_folder=True,
    replaces=_task1_files,
    is_own_result=_is_own_task1,
    for_scoring=True,
)
