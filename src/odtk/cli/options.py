"""Flags that every command which reads labels shares."""

from typing import Annotated

from cyclopts import Parameter

BoxForm = Annotated[
    str | None,
    Parameter(
        help="What a five-number COCO bbox means, where the file does not show it: odtk, detectron2, "
        "mmrotate, or {corner,centre}-{radians,degrees}-{cw,ccw}."
    ),
]
RotatedBbox = Annotated[bool, Parameter(help="Fit rotated boxes to the outlines of four-number labels.")]
