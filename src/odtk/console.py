"""Notes and progress bars. Both go to standard error, which leaves standard output to results."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(message: str) -> None:
    """Print one line of plain text, above any progress bar."""
    _console().print(message)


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
