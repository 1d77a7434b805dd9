"""Reading labels and detections, with the format recognised from the content."""

from pathlib import Path

from odtk.detections import LabelSet
from odtk.files import PathLike
from odtk.formats import coco
from odtk.formats.box_forms import parse_form
from odtk.formats.checks import checked
from odtk.formats.results import joined
from odtk.formats.source import Source
from odtk.formats.text import read_bytes


def read_labels(
    path: PathLike, images: PathLike | None = None, *, box_form: str | None = None, rotated_bbox: bool = False
) -> LabelSet:
    """Read a label file or folder in any known format."""
    form = None if box_form is None else parse_form(box_form)
    source = Source(Path(path), None if images is None else Path(images), form, rotated_bbox)
    return checked(coco.read(source, read_bytes(source.path)))


def read_detections(path: PathLike, truth: LabelSet) -> LabelSet:
    """Read scored detections, indexed by the images and categories of `truth`."""
    return joined(checked(coco.read(Source(Path(path), truth=truth), read_bytes(Path(path)))), truth)
