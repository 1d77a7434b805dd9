"""Numba set-up for every CPU kernel in odtk, and the overlap formula in a form that kernels can call."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

from odtk.geometry import overlap as formula

_SHARED_SOURCE = Path(formula.__file__).read_bytes() + Path(__file__).read_bytes()


class _Cache(FunctionCache):
    """Numba watches only a kernel's own file. This also watches the two files whose code kernels inline."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), hash(int.from_bytes(_SHARED_SOURCE))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, keep the machine code on disk, and run without the GIL."""
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    compiled._cache = _Cache(function)
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into the kernels that call it."""
    return numba.njit(function, error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@intrinsic
def like(_: Any, value: Any, model: Any) -> Any:
    """`value` in the type of `model`. A bare literal would widen float32 arithmetic to float64."""
    return model(value, model), lambda context, builder, _, args: context.cast(builder, args[0], value, model)


@intrinsic
def where(_: Any, condition: Any, yes: Any, no: Any) -> Any:
    """A choice that is never a branch, so that loops around it vectorise."""
    return yes(condition, yes, yes), lambda context, builder, _, args: builder.select(*args)


@inline
def minimum(x: Any, y: Any) -> Any:
    return where(x < y, x, y)


@inline
def clamp(x: Any, low: Any, high: Any) -> Any:
    return minimum(where(x > low, x, low), high)


overlap = formula.bind(inline, {"absolute": abs, "clamp": clamp, "like": like, "minimum": minimum, "where": where})


@inline
def pair_iou(a: Any, b: Any, over_union: bool) -> Any:
    """For use in kernels: the IoU of two rows (cx, cy, w, h, theta), or else the share of `a` that `b` covers."""
    return overlap(
        a[0], a[1], a[2], a[3], math.cos(a[4]), math.sin(a[4]),
        b[0], b[1], b[2], b[3], math.cos(b[4]), math.sin(b[4]),
        over_union,
    )  # fmt: skip
