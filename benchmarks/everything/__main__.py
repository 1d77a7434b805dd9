"""Time and peak memory of every command and public function, at three sizes, beside the peer where there is one.

    python -m benchmarks.everything MODEL.pth [WORD...] [--no-peers]

Inputs are generated car parks, so MODEL is best the demo's. With words, only the rows whose names hold one are run.
"""

import argparse
import io
import multiprocessing
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path

from benchmarks.everything import Job, Place, Work, calls, commands
from benchmarks.timing import duration, print_table, processor, seconds

# A command inherits the peak memory of the process that starts it, so a small one does.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure(job: Job) -> tuple[float, float]:
    """Seconds and megabytes. A command is timed once, with its start-up; a call is timed warm."""
    if callable(job):
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            taken = seconds(job, budget=0.1, at_least=1)
        return taken, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    done = subprocess.run([sys.executable, "-c", _LAUNCHER, *map(str, job)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    taken, kilobytes = map(float, done.stdout.split())
    return taken, kilobytes / 1024


def _series(index: int, of_peer: bool, place: Place) -> list[tuple[float, float]]:
    work = ALL[index]
    make, sizes = (work.theirs, work.sizes[:2]) if of_peer else (work.ours, work.sizes)
    return [measure(make(size, place)) for size in sizes]


def series(index: int, of_peer: bool, place: Place) -> list[tuple[float, float]]:
    """In a process of its own, so that neither its peak memory nor a warm allocator comes from other work."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fresh:
        return fresh.submit(_series, index, of_peer, place).result()


def row(index: int, place: Place, with_peers: bool) -> list[str]:
    work, ours, against = ALL[index], series(index, False, place), ""
    cells = [f"{duration(taken)}, {memory:,.0f} MB" for taken, memory in ours]
    if work.theirs and with_peers and (work.peer != "powerboxes" or find_spec("powerboxes")):
        ratios = (theirs / mine for (theirs, _), (mine, _) in zip(series(index, True, place), ours, strict=False))
        against = f"{work.peer}: {', '.join(f'{ratio:.2g}×' for ratio in ratios)}"
    sizes = f"{work.small:,} and {work.large:,} {work.unit}"
    return [f"`{work.name}`", sizes, *cells, f"{ours[2][0] / ours[1][0]:.1f}", against]


ALL: list[Work] = [*commands.WORK, *calls.WORK]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--no-peers", action="store_true", help="time odtk alone")
    given, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for index, work in enumerate(ALL):
            if any(word in work.name for word in given.words or [""]):
                rows.append(row(index, Place(Path(scratch), given.model.resolve()), not given.no_peers))
                print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print(f"{processor()}; `odtk --help` takes {duration(measure([commands.ODTK, '--help'])[0])}\n")
    print_table(["Work", "Small and large", "Small", "Large", "10 × large", "Growth", "Against"], rows)


if __name__ == "__main__":
    main()
