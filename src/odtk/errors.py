"""The error that users are meant to see, and how messages name a setting."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import PurePath
from typing import Any


class OdtkError(ValueError):
    """A fault in the input or set-up. The message names the file and entry, and the fix where there is one."""


_command_line = False


@contextmanager
def command_line_wording() -> Iterator[None]:
    """Within this block, `option` spells settings as flags."""
    global _command_line
    before, _command_line = _command_line, True
    try:
        yield
    finally:
        _command_line = before


def uses_command_line_wording() -> bool:
    return _command_line


def option(name: str, value: object = None) -> str:
    """A setting as its user would type it: `max_size=800` in Python, and `--max-size 800` on the command line."""
    if not _command_line:
        return f"`{name}`" if value is None else f"{name}={str(value) if isinstance(value, PurePath) else value!r}"
    values = () if value is None or value is True else value if isinstance(value, tuple | list) else (value,)
    return " ".join(["--" + name.replace("_", "-"), *map(str, values)])


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which of odtk's extras installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise OdtkError(f"this needs {module} ({error}); from odtk's folder, run: pip install '.[{extra}]'") from error
