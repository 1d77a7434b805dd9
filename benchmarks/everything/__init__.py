"""Every command and public function on a small input, a large one and one ten times as large."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Job = Callable[[], object] | list[Any]  # a call, or a command line


class Place(NamedTuple):
    folder: Path  # for inputs and outputs, shared by all the work
    model: Path


class Work(NamedTuple):
    name: str
    unit: str
    small: int
    large: int
    ours: Callable[[int, Place], Job]  # makes the input of this size
    peer: str = ""
    theirs: Callable[[int, Place], Job] | None = None

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.small, self.large, 10 * self.large
