"""Numba set-up for every CPU kernel in odtk, and the overlap formula in a form that kernels can call."""

import contextlib
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from odtk._utils import internals
from odtk.geometry import overlap as formula

intrinsic: Any = numba.extending.intrinsic  # its type stubs count the typing context among a call's arguments


def _source_files(function: Any) -> set[str]:
    """The file of a function, and those of the compiled helpers that its module can reach at any depth."""
    files, waiting = {__file__}, [function]
    visited_modules = set()
    while waiting:
        function = waiting.pop()
        files.add(function.__code__.co_filename)
        if id(function.__globals__) not in visited_modules:
            visited_modules.add(id(function.__globals__))
            waiting += [each.py_func for each in function.__globals__.values() if is_jitted(each)]
    return files


@cache
def _checksum(files: frozenset[str]) -> int:
    return zlib.crc32(b"".join(Path(file).read_bytes() for file in sorted(files)))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use and run without the GIL.

    The machine code is kept beside the source or, where that is read-only, in the user's cache folder.
    """
    # Numba watches only a kernel's own file, and would miss a change to a helper in another. It names the cache files
    # after the function, so a checksum in that name keeps outdated machine code from being loaded.
    function.__qualname__ += f"_{_checksum(frozenset(_source_files(function))):08x}"
    compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)  # type: ignore[call-overload]
    with contextlib.suppress(RuntimeError):  # no folder is writable: each process compiles
        compiled.enable_caching()
    internals.speed_up_cache_loads(compiled)
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into the kernels that call it. It cannot allocate."""
    return numba.njit(  # type: ignore[call-overload]
        function,
        error_model="numpy",
        fastmath={"contract"},
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        **internals.numba_options_without_reference_counts(),
    )


def as_kernel_input(array: np.ndarray) -> np.ndarray:
    """Contiguous and writable, so that Numba compiles only one version of a kernel."""
    return array if array.flags.carray else array.copy()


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


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""
    return bits(bits), lambda context, builder, _, args: builder.cttz(args[0], context.get_constant(numba.boolean, 1))


@intrinsic
def use_widest_vectors(_: Any) -> Any:
    """On Intel processors LLVM leaves half of AVX-512 unused, unless the calling function asks for it."""
    return numba.void(), lambda context, builder, *_: internals.prefer_512_bit_vectors(builder)
