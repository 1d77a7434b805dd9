"""The error that users are meant to see."""

from importlib import import_module
from typing import Any


class OdtkError(ValueError):
    """A fault in the input or set-up. The message names the file and entry, and the fix where there is one."""


def flag(field: str) -> str:
    """How the command line spells a setting."""
    return "--" + field.replace("_", "-")


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which of odtk's extras installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise OdtkError(f"this needs {module} ({error}); from odtk's folder, run: pip install '.[{extra}]'") from error
