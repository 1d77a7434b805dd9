"""CPU kernels."""

from typing import Any

import numpy as np

from odtk.geometry.jit import kernel, pair_iou


@kernel
def _matrix(a: Any, b: Any, union: bool, out: Any) -> None:
    for i in range(len(a)):
        for j in range(len(b)):
            near = abs(a[i, 0] - b[j, 0]) + abs(a[i, 1] - b[j, 1]) < a[i, 2] + a[i, 3] + b[j, 2] + b[j, 3]
            out[i, j] = pair_iou(a[i], b[j], union) if near else 0


@kernel
def _paired(a: Any, b: Any, union: bool, out: Any) -> None:
    for i in range(len(a)):
        out[i] = pair_iou(a[i], b[i], union)


def matrix(a: Any, b: Any, union: bool) -> Any:
    out = np.empty((len(a), len(b)), a.dtype)
    _matrix(np.ascontiguousarray(a), np.ascontiguousarray(b), union, out)
    return out


def paired(a: Any, b: Any, union: bool) -> Any:
    out = np.empty(len(a), a.dtype)
    _paired(np.ascontiguousarray(a), np.ascontiguousarray(b), union, out)
    return out
