"""What must hold of every label set, whichever file it came from."""

import numpy as np

from odtk.errors import OdtkError
from odtk.labels import LabelSet

MAX_COORDINATE = 1e8


def where(labels: LabelSet, row: int | np.integer) -> str:
    """The file, and the line or entry in it, that an object came from."""
    if labels.origins is None:
        return f"{labels.source}: object {row + 1}"
    place, number = labels.origins[row]
    return place_of(labels.places[place], number)


def place_of(place: str, number: int) -> str:
    """Fill in "a.txt: line {}". Braces in the file's name stay as they are."""
    before, _, after = place.rpartition("{}")
    return f"{before}{number}{after}"


def faults(labels: LabelSet) -> dict[str, np.ndarray]:
    """For each fault that makes a file unusable, a mask of the objects that have it."""
    finite = np.isfinite(labels.boxes).all(1)
    return {
        "the box is not finite": ~finite,
        "the box has a negative size": (labels.boxes[:, 2] < 0) | (labels.boxes[:, 3] < 0),
        f"the box is past the limit of {MAX_COORDINATE:,.0f} pixels": finite
        & (np.abs(labels.boxes) > MAX_COORDINATE).any(1),
        "the score is missing or not finite": ~np.isfinite(0 if labels.scores is None else labels.scores),
    }


def check_boxes(labels: LabelSet) -> None:
    """Refuse labels that have a fault, and name the first."""
    for fault, mask in faults(labels).items():
        if len(rows := np.flatnonzero(mask)):
            box = ", ".join(f"{value:g}" for value in labels.boxes[rows[0]])
            more = f"; {len(rows) - 1} more have this fault" if len(rows) > 1 else ""
            raise OdtkError(f"{where(labels, rows[0])}: {fault} (cx, cy, w, h, theta = {box}){more}")
