"""Plain-text tables with a row for each class."""

import unicodedata
from collections.abc import Sequence


def _width(text: str) -> int:
    """How many columns of a terminal the text takes: two for a Chinese character, none for a combining mark."""
    visible = (each for each in text if unicodedata.category(each) != "Mn")
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in visible)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Align the first column, which holds names, to the left, and the other columns to the right."""
    names = [row[0] if row[0].isprintable() else repr(row[0]) for row in rows]
    name_width = max(map(_width, names))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][1:]
    lines = (
        "  ".join([name + " " * (name_width - _width(name)), *map(str.rjust, row[1:], widths)])
        for name, row in zip(names, rows, strict=True)
    )
    return "\n".join(lines)
