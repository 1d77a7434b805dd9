"""Log messages and progress bars. Both go to standard error, which leaves standard output to results."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Handler(logging.Handler):
    """Prints each message as plain text, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        _console().print(record.getMessage().encode(errors="backslashreplace").decode())  # a file name may be any bytes


@contextmanager
def logging_to_console() -> Iterator[None]:
    """Show odtk's messages as the command line does."""
    logger, handler = logging.getLogger("odtk"), _Handler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def progress_bar(shown: bool = True) -> "Progress":
    """A bar that shows each task's description and time left. It draws only on a terminal or in a notebook."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = _console()
    return Progress(
        BarColumn(20),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        disable=not (shown and (console.is_terminal or console.is_jupyter)),
    )
