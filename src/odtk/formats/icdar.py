"""ICDAR 2015 and MLT: `gt_<image>.txt` with `x1,y1,...,x4,y4,transcription`, where `###` means ignore."""

import re
from collections.abc import Sequence
from pathlib import Path

from odtk.errors import OdtkError
from odtk.formats.collector import Collector, Tag
from odtk.formats.source import Source
from odtk.formats.text import lines
from odtk.labels import LabelSet


def read(source: Source, files: Sequence[Path]) -> LabelSet:
    found = Collector(source)
    for file in files:
        stem = source.stem_of(file)
        name = file.stem[3:] if file.stem.lower().startswith("gt_") else file.stem
        found.image(f"{file}: line {{}}", stem, stem.removesuffix(file.stem) + name)
        for number, line in lines(file):
            fields = re.split("[,;\\s]+", line.replace('"', ""), maxsplit=8)
            with found.entry(number):
                if len(fields) < 8:
                    raise OdtkError(f"expected 8 coordinates and a transcription, not {line[:80]!r}")
                found.quad(Tag("text", number, fields[-1].rstrip(",; \t").endswith("###")), map(float, fields[:8]))
    return found.finish(["text"])
