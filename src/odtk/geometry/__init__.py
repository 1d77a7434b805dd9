"""Exact geometry of rotated boxes (cx, cy, w, h, theta). NumPy in, NumPy out; tensor in, tensor out.

Importing this package loads neither torch nor Numba: each is imported by the first call that needs it.
"""

from odtk.geometry.conversions import (
    from_detectron2,
    from_opencv,
    from_torchvision,
    to_corners,
    to_detectron2,
    to_opencv,
    to_torchvision,
    transform_boxes,
    wrap_angle,
)
from odtk.geometry.fitting import from_corners, min_rectangle
from odtk.geometry.ops import best_matches, box_iou, nms, nms_batch, paired_iou, polygon_iou

__all__ = [
    "best_matches",
    "box_iou",
    "from_corners",
    "from_detectron2",
    "from_opencv",
    "from_torchvision",
    "min_rectangle",
    "nms",
    "nms_batch",
    "paired_iou",
    "polygon_iou",
    "to_corners",
    "to_detectron2",
    "to_opencv",
    "to_torchvision",
    "transform_boxes",
    "wrap_angle",
]
