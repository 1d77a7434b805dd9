"""Writing labels and detections."""

from pathlib import Path

from odtk.detections import LabelSet
from odtk.errors import OdtkError
from odtk.files import PathLike, replacing
from odtk.formats import coco


def check_output(path: PathLike, to: str | None = None, *, overwrite: bool = False) -> str:
    """Refuse now what `write_labels` would refuse after a long job. Returns the format's name."""
    if to not in (None, "coco"):
        raise OdtkError(f"{path}: unknown format {to!r}")
    if Path(path).exists() and not overwrite:
        raise OdtkError(f"{path}: already exists; pass --overwrite to replace it")
    return "coco"


def write_labels(labels: LabelSet, path: PathLike, to: str | None = None, *, overwrite: bool = False) -> None:
    """Write labels, or results if they have scores."""
    check_output(path, to, overwrite=overwrite)
    with replacing(path) as scratch:
        scratch.write_bytes(coco.encode(labels))
