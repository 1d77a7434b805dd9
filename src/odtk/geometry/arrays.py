"""Takes arrays and tensors alike, without importing torch, and says what is wrong with bad ones."""

import sys
from typing import Any

import numpy as np

from odtk.errors import OdtkError

Array = Any  # a NumPy array or a torch tensor; on the way in, nested lists too
_PRECISIONS = np.dtype(np.float64), np.dtype(np.float32)


def namespace(*arrays: Array) -> Any:
    """torch if any of these is a tensor, else numpy."""
    torch = sys.modules.get("torch")
    if torch is not None:
        for array in arrays:
            if isinstance(array, torch.Tensor):
                return torch
    return np


def _has_shape(found: tuple[int, ...], wanted: tuple[Any, ...]) -> bool:
    if wanted[0] is ...:
        wanted = found[: max(len(found) - len(wanted) + 1, 0)] + wanted[1:]
    for size, expected in zip(found, wanted, strict=False):
        if size != expected and isinstance(expected, int):
            return False
    return len(found) == len(wanted)


def as_floats(values: Array, name: str, shape: tuple[Any, ...] = (...,)) -> Array:
    """`values` in float32 or float64. In `shape`, a letter stands for any length and a leading ... for any axes."""
    xp = namespace(values)
    if xp is np:
        try:
            values = np.asarray(values)
            if values.dtype not in _PRECISIONS:
                values = values.astype(np.float32 if values.dtype == np.float16 else np.float64)
        except (TypeError, ValueError) as error:
            raise OdtkError(f"{name} must be an array of numbers: {error}") from None
    elif values.dtype != xp.float64:
        values = values.float()
    if values.shape == (0,) and len(shape) > 1:  # an empty list
        values = values.reshape(0, *(size if isinstance(size, int) else 0 for size in shape[1:]))
    if not _has_shape(values.shape, shape):
        text = str(shape).replace("'", "").replace("Ellipsis", "...")
        raise OdtkError(f"{name} must have shape {text}, not {tuple(values.shape)}")
    return values


def to_numpy(values: Array) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.numpy(force=True)


def same_kind(values: Array, example: Array) -> Array:
    """`values` as the kind of array that `example` is, on its device."""
    if isinstance(example, np.ndarray):
        return values
    if isinstance(values, np.ndarray):
        values = namespace(example).from_numpy(np.require(values, requirements=["C", "W"]))
    return values.to(example.device)


def check_finite(values: Array, name: str) -> None:
    """Name the first row that holds a NaN or an infinity, if there is one."""
    finite = namespace(values).isfinite(values)
    if not finite.all():
        row = np.argwhere(~to_numpy(finite))[0, 0]
        raise OdtkError(f"{name}[{row}] is {values[row].tolist()}: every number must be finite")


def check_boxes(named: dict[str, Array]) -> None:
    """Name the first box that is not valid, if there is one."""
    for name, boxes in named.items():
        finite, negative = namespace(boxes).isfinite(boxes), boxes[..., 2:4] < 0
        if not finite.all() or negative.any():
            index = np.argwhere(to_numpy(~finite.all(-1) | negative.any(-1)))[0].tolist()
            raise OdtkError(
                f"{name}{index} is {boxes[tuple(index)].tolist()}: "
                "a box is five finite numbers (cx, cy, w, h, theta), with w and h not negative"
            )
