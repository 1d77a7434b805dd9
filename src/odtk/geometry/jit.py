"""IoU for use inside your own Numba kernels. Importing this module imports Numba."""

import math
from typing import Any

from odtk.geometry._kernels.jit import inline, overlap


@inline
def pair_iou(a: Any, b: Any, over_union: bool) -> Any:
    """The IoU of two rows (cx, cy, w, h, theta) or, without `over_union`, the fraction of `a` that `b` covers."""
    return overlap(
        a[0], a[1], a[2], a[3], math.cos(a[4]), math.sin(a[4]),
        b[0], b[1], b[2], b[3], math.cos(b[4]), math.sin(b[4]),
        over_union,
    )  # fmt: skip
