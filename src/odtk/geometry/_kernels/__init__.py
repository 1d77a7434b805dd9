"""The Numba (CPU) and Triton (GPU) kernels behind the public geometry functions."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def kernels(module: str) -> Any:
    """One of this package's modules. Each imports Numba or Triton, so it is imported only when a call needs it."""
    return import_module(f"{__name__}.{module}")
