"""Writing files so that a crash or a full disk never leaves half of one."""

import glob
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from odtk.errors import OdtkError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which takes the place of `path` once the block has succeeded."""
    path = Path(path)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise OdtkError(f"{path}: cannot be written: {error.strerror or error}") from error


@contextmanager
def claimed(path: Path, wait: float = 0) -> Iterator[None]:
    """Keep other jobs from writing `path`, and clear what a killed one left. A lock dies with its process."""
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(timeout=wait)
    except Timeout:
        raise OdtkError(f"{path}: another job is writing this; wait for it, or choose another name") from None
    try:
        for leftover in path.parent.glob(f".{glob.escape(path.name)}.????????.part*"):
            leftover.unlink()
        yield
    finally:
        if os.name == "posix":  # elsewhere filelock removes it
            Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
