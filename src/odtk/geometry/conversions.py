"""Boxes to and from corners and other libraries' conventions, and through similarity transforms."""

import math
from collections.abc import Sequence

import numpy as np

from odtk.errors import OdtkError
from odtk.geometry.arrays import Array, as_floats, namespace, to_numpy

_SIMILARITY_TOLERANCE = 1e-4  # the stretch or shear that is put down to a matrix's rounding

RotatedRect = tuple[Sequence[float], Sequence[float], float]  # OpenCV's ((cx, cy), (w, h), degrees)


def _columns(boxes: Array) -> list[Array]:
    boxes = as_floats(boxes, "boxes", (..., 5))
    return [boxes[..., i] for i in range(5)]


def wrap_angle(theta: Array, period: float = 2 * math.pi) -> Array:
    """The same angles in [-period / 2, period / 2). Use pi for boxes without a heading."""
    half = period / 2
    wrapped = (theta + half) % period % period - half  # the first remainder can round up to a whole period
    inside = (theta >= -half) & (theta < half)  # these keep every digit
    return namespace(theta).where(inside, theta, wrapped)[()]


def to_corners(boxes: Array) -> Array:
    """(..., 5) -> (..., 4, 2), clockwise on a screen: (-w, -h), (+w, -h), (+w, +h), (-w, +h) in the box's own frame."""
    xp = namespace(boxes)
    x, y, w, h, theta = _columns(boxes)
    cos, sin = xp.cos(theta) / 2, xp.sin(theta) / 2
    ux, uy, vx, vy = w * cos, w * sin, -h * sin, h * cos
    px, py, qx, qy = ux + vx, uy + vy, ux - vx, uy - vy  # half of each diagonal
    return xp.stack([x - px, y - py, x + qx, y + qy, x + px, y + py, x - qx, y - qy], -1).reshape(*x.shape, 4, 2)


def transform_boxes(boxes: Array, matrix: Array) -> Array:
    """Move (..., 5) boxes by a 2 x 3 matrix that rotates, scales evenly, shifts or mirrors. The heading follows."""
    xp = namespace(boxes)
    x, y, w, h, theta = _columns(boxes)
    (a, b, shift_x), (c, d, shift_y) = rows = as_floats(matrix, "matrix", (2, 3)).tolist()
    scale, handedness = math.hypot(a, c), math.copysign(1, a * d - b * c)  # -1 for a mirror image
    is_similarity = math.hypot(a - handedness * d, c + handedness * b) <= _SIMILARITY_TOLERANCE * scale
    if not (is_similarity and math.isfinite(scale + shift_x + shift_y)):
        raise OdtkError(
            f"the matrix {rows} does not keep rectangles as they are; "
            "for a stretch or shear, move the points of to_corners and fit them with from_corners"
        )
    theta = wrap_angle(handedness * theta + math.atan2(c, a))
    return xp.stack([a * x + b * y + shift_x, c * x + d * y + shift_y, scale * w, scale * h, theta], -1)


def _scale_angle(boxes: Array, factor: float) -> Array:
    *rest, angle = _columns(boxes)
    return namespace(boxes).stack([*rest, angle * factor + 0.0], -1)  # adding 0 makes 0 of -0


def to_torchvision(boxes: Array) -> Array:
    """(..., 5) in torchvision's "cxcywhr" format, whose angle is in degrees, anticlockwise on a screen."""
    return _scale_angle(boxes, -180 / math.pi)


def from_torchvision(boxes: Array) -> Array:
    """(..., 5) from torchvision's "cxcywhr" format."""
    return _scale_angle(boxes, -math.pi / 180)


# Detectron2's RotatedBoxes (XYWHA_ABS) hold the same five numbers.
to_detectron2 = to_torchvision
from_detectron2 = from_torchvision


def to_opencv(boxes: Array) -> list[RotatedRect]:
    """(N, 5) -> the ((cx, cy), (w, h), degrees) tuples that `cv2.boxPoints` takes."""
    rows = to_numpy(as_floats(boxes, "boxes", ("N", 5))).tolist()
    return [((x, y), (w, h), math.degrees(theta)) for x, y, w, h, theta in rows]


def from_opencv(rectangles: Sequence[RotatedRect]) -> np.ndarray:
    """A list of what `cv2.minAreaRect` returns -> (N, 5)."""
    try:
        rows = [(x, y, w, h, math.radians(angle)) for (x, y), (w, h), angle in rectangles]
    except (TypeError, ValueError):
        raise OdtkError("rectangles must be a list of ((cx, cy), (w, h), degrees)") from None
    return as_floats(rows, "rectangles", ("N", 5))
