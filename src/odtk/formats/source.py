"""What a reader is told about the labels it is to read."""

from dataclasses import dataclass
from pathlib import Path

from odtk.detections import LabelSet
from odtk.formats.box_forms import BoxForm


@dataclass(frozen=True)
class Source:
    path: Path  # the file or folder that the user named
    images: Path | None = None
    box_form: BoxForm | None = None
    rotated_bbox: bool = False
    truth: LabelSet | None = None  # set when the file holds detections
