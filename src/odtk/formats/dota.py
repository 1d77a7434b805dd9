"""DOTA: one text file an image, `x1 y1 ... x4 y4 class difficult`; and Task 1 results, one file a class."""

import logging
from collections.abc import Sequence
from pathlib import Path

from odtk.errors import OdtkError
from odtk.formats import output
from odtk.formats.collector import Collector, Tag
from odtk.formats.outlines import corners_of
from odtk.formats.source import Source
from odtk.formats.text import lines
from odtk.labels import LabelSet

logger = logging.getLogger(__name__)

_DIFFICULT = {"0": False, "1": True, "2": True}  # the development kit's cutter gives 2 to objects that it has cut


def read(source: Source, files: Sequence[Path]) -> LabelSet:
    found = Collector(source)
    for file in files:
        found.image(f"{file}: line {{}}", source.stem_of(file))
        for number, line in lines(file):
            fields = line.split()
            if len(fields) < 9 or fields[0][-1] == ",":
                fields = line.replace(",", " ").split()
            if len(fields) < 9:
                raise found.fault(number, f"expected 8 coordinates and a class, not {line[:80]!r}")
            flagged = len(fields) > 9 and fields[-1] in _DIFFICULT
            if len(fields) > 9 and not flagged and fields[-1].replace(".", "").lstrip("-").isdigit():
                raise found.fault(number, f"the difficult flag is {fields[-1]}; expected 0, 1 or 2")
            name = " ".join(fields[8:-1] if flagged else fields[8:])
            try:
                found.quad(Tag(name, number, flagged and _DIFFICULT[fields[-1]]), map(float, fields[:8]))
            except ValueError as error:
                raise found.fault(number, error) from None
    return found.finish()


def read_task1(source: Source, files: Sequence[Path]) -> LabelSet:
    found = Collector(source)
    for file in files:
        name = file.stem[6:] if file.stem.lower().startswith("task1_") else file.stem
        place = f"{file}: line {{}}"
        for number, line in lines(file):
            image, *values = line.rsplit(None, 9)
            found.image(place, image, again=True)
            with found.entry(number):
                if len(values) != 9:
                    raise OdtkError(f"expected an image, a score and 8 coordinates, not {line[:80]!r}")
                found.quad(Tag(name, number, score=float(values[0])), map(float, values[1:]))
    return found.finish()


def _class_names(labels: LabelSet) -> list[str]:
    """The names as single words that can also name a file."""
    names = [output.safe_name("-".join(each.name.split())) for each in labels.categories]
    if len({name.casefold() for name in names}) < len(names):
        raise OdtkError(f"{labels.source}: two classes would have one name in DOTA's format; rename one")
    if changed := [(each.name, name) for each, name in zip(labels.categories, names, strict=True) if each.name != name]:
        logger.warning(f"DOTA's class names are single words: {changed[0][0]!r} is written as {changed[0][1]!r}")
    return names


def write(labels: LabelSet, folder: Path) -> None:
    names = _class_names(labels)
    corners = output.spaced(corners_of(labels.boxes, labels.quads), 3)
    rows = zip(corners, labels.labels.tolist(), (labels.ignore | labels.crowd).tolist(), strict=True)
    text = [f"{points} {names[label]} {difficult:d}\n" for points, label, difficult in rows]
    output.write_folder(folder, {f"{stem}.txt": body for stem, body in output.text_by_image(labels, text)})


def write_task1(labels: LabelSet, folder: Path) -> None:
    if labels.scores is None:
        raise OdtkError(f"{labels.source}: Task 1 results need scores, and these are labels; use the format dota")
    stems, names = output.stems(labels.images), _class_names(labels)
    files: list[list[str]] = [[] for _ in names]
    corners = output.spaced(corners_of(labels.boxes, labels.quads), 3)
    for image, label, score, points in zip(labels.image_index, labels.labels, labels.scores, corners, strict=True):
        files[label].append(f"{stems[image]} {score:.8f} {points}\n")
    output.write_folder(folder, {f"Task1_{name}.txt": "".join(rows) for name, rows in zip(names, files, strict=True)})
