"""The eight ways in which five numbers can describe a rotated box. `box_convention` tells which one a file uses."""

import re
from itertools import product
from typing import NamedTuple

import numpy as np

from odtk.errors import OdtkError


class BoxForm(NamedTuple):
    anchor: str  # x, y is the top-left "corner" of the box before it is rotated, or its "centre"
    unit: str  # "radians" or "degrees"
    direction: str  # a positive angle rotates "cw" or "ccw" on a screen

    def __str__(self) -> str:
        return "-".join(self)

    @property
    def short_name(self) -> str:
        """The shortest value of `box_form` that names this form."""
        return {ODTK: "odtk", DETECTRON2: "detectron2", MMROTATE: "mmrotate"}.get(self, str(self))

    @property
    def described(self) -> str:
        return f"[{self.anchor} x, y, w, h, {self.unit} {'clockwise' if self.direction == 'cw' else 'anticlockwise'}]"

    def to_boxes(self, numbers: np.ndarray) -> np.ndarray:
        """Rows of five numbers in this form as (cx, cy, w, h, theta)."""
        boxes = numbers.copy()
        if self.anchor == "corner":
            with np.errstate(all="ignore"):
                boxes[:, :2] += boxes[:, 2:4] / 2
        boxes[:, 4] *= (np.pi / 180 if self.unit == "degrees" else 1) * (1 if self.direction == "cw" else -1)
        return boxes


FORMS = [BoxForm(*each) for each in product(("corner", "centre"), ("radians", "degrees"), ("cw", "ccw"))]
ODTK = BoxForm("corner", "radians", "cw")
DETECTRON2 = BoxForm("centre", "degrees", "ccw")
MMROTATE = BoxForm("centre", "radians", "cw")


def parse_form(name: str) -> BoxForm:
    """The form that a user named."""
    known = {form.short_name: form for form in FORMS} | {str(form): form for form in FORMS}
    if (form := known.get(re.sub("[ ,_]+", "-", name.lower()).replace("center", "centre"))) is None:
        raise OdtkError(f"{name!r} is not a box form; choose from {', '.join(known)}")
    return form
