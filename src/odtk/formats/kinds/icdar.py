"""ICDAR 2015 and MLT: `gt_<image>.txt` with `x1,y1,...,x4,y4,transcription`, where `###` means ignore."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from odtk.errors import OdtkError
from odtk.formats.collector import Attributes, Collector
from odtk.formats.format import Format, Preview
from odtk.formats.kinds.dota import starts_with_corners
from odtk.formats.source import LabelSource
from odtk.formats.text import object_lines, to_numbers
from odtk.labels import LabelSet

_IGNORED = "###"
_MORE_NUMBERS = re.compile(r"([-+]?[.\d]+[,;]\s*){4}|([-+]?[.\d]+\s+){4}")  # "1,000,000" is a transcription


def _has_prefix(file: Path) -> bool:
    return file.name.lower().startswith("gt_")


def recognise(file: Preview) -> bool:
    """Without the prefix or `###`, only the commas and the lack of a difficult flag tell it from DOTA."""
    if not starts_with_corners(file):
        return False
    first = file.lines[0]
    if _IGNORED in first or (_has_prefix(file.path) and not re.search(r"\s[012]$", first)):
        return True
    flagged = all(len(cells := line.split(",")) == 10 and cells[9].strip() in ("0", "1", "2") for line in file.lines)
    return first.count(",") >= 7 and (_has_prefix(file.path) or not flagged)


def _fields(line: str) -> list[str]:
    """Split at the separator that follows the first number, so that an empty cell or "1,234" moves no other."""
    separator = found[0][-1] if (found := re.search(r" *[,;\t]| ", line)) else ","
    if '"' in line and len(line) < csv.field_size_limit():
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return re.split(" +", line, maxsplit=8) if separator == " " else line.split(separator, 8)


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    found = Collector(source)
    transcriptions: Counter[str] = Counter()
    for file in files:
        stem = source.stem_of(file)
        name = file.stem[3:] if _has_prefix(file) else file.stem
        found.image(f"{file}: line {{}}", stem, stem.removesuffix(file.stem) + name)
        for number, line in object_lines(file):
            fields = _fields(line)
            text = ",".join(fields[8:]).strip(',; \t"')
            with found.entry(number):
                if len(fields) < 8:
                    raise OdtkError(f"expected 8 coordinates and a transcription, not {line[:80]!r}")
                if _MORE_NUMBERS.match(text):
                    raise OdtkError(
                        "has more than 8 coordinates, or decimal commas among the commas that separate them"
                    )
                found.quad(Attributes("text", number, text.endswith(_IGNORED)), to_numbers(fields[:8]))
            transcriptions[text] += 1
    repeats = 1 < len(transcriptions) <= transcriptions.total() / 5
    if repeats and not any(map(_has_prefix, files)) and not any(_IGNORED in each for each in transcriptions):
        raise OdtkError(
            f"{source.path}: words such as {transcriptions.most_common(1)[0][0]!r} could be classes or transcriptions; "
            "separate the fields with spaces for DOTA, or start the files' names with gt_ for ICDAR"
        )
    return found.finish(["text"])


ICDAR = Format("icdar", "ICDAR 2015", (".txt",), recognise, read)
