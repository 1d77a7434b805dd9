"""Writing files so that a crash or a full disk never leaves half of one."""

import glob
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from odtk.errors import OdtkError

PathLike = str | os.PathLike[str]


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Put the name that the user knows in front of any failure to write."""
    try:
        yield
    except OSError as error:
        raise OdtkError(f"{path}: cannot be written: {error.strerror or error}") from error


def check_replaceable(path: Path) -> None:
    """Refuse what is not a plain file. With the rights to, replacing /dev/null would destroy it."""
    if path.is_dir():
        raise OdtkError(f"{path}: is a folder")
    if (path.exists() and not path.is_file()) or path.absolute().parent == Path("/dev"):
        raise OdtkError(f"{path}: is a device or a pipe; name a file to write")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which takes the place of `path` once the block has succeeded."""
    path = Path(path)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part{path.suffix}")
    with writing(path):
        check_replaceable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            if path.exists():
                with suppress(OSError):  # some file systems have no modes
                    shutil.copymode(path, scratch)  # so that a private file stays private
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def claimed(*paths: Path, wait: float = 0) -> Iterator[None]:
    """Keep other jobs from writing these paths, and clear what a killed one left. A lock dies with its process."""
    with ExitStack() as stack:
        for path in dict.fromkeys(each.absolute().parent.resolve() / each.absolute().name for each in paths):
            stack.enter_context(_locked(path, wait))
        yield


@contextmanager
def _locked(path: Path, wait: float) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_name(f".{path.name}.lock"))
    with writing(path):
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
