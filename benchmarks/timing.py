"""Timing and table helpers that the benchmarks share."""

import platform
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from odtk._utils.cpu import usable_cores


def seconds(work: Callable[[], object], *, budget: float = 0.5, at_least: int = 3) -> float:
    """The median time of a call, after one call to warm up. Repeats for about `budget` seconds."""
    work()
    times: list[float] = []
    stop = time.perf_counter() + budget
    while len(times) < at_least or time.perf_counter() < stop:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def process_seconds(command: Sequence[str | Path], *, at_least: int = 3) -> float:
    """The median time of a whole process, start-up included, after one run to warm the caches."""
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), budget=0, at_least=at_least)


def duration(value: float) -> str:
    """Seconds to three figures, in the unit that suits them."""
    unit, scale = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if value >= s), ("ns", 1e-9))
    return f"{float(f'{value / scale:.3g}'):g} {unit}"


def processor() -> str:
    """The cores that this process may use, as in "2 cores of AMD EPYC"."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{usable_cores()} cores of {name}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table with aligned columns, ready for the docs."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
