"""Writing files so that a crash or a full disk never leaves half of one."""

import glob
import os
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from odtk.errors import OdtkError

PathLike = str | os.PathLike[str]

# Windows cannot rename a file that is open, and virus scanners open each new file for a moment.
_RETRY_SECONDS = (0.01, 0.05, 0.2, 0.5, 1.0, 2.0) if os.name == "nt" else ()
_LONGEST_STEM = 150  # bytes. A hidden name adds to it, and most file systems allow 255


def _hidden_stem(path: Path) -> str:
    """How the names of a path's lock and scratch files begin."""
    name = os.fsencode(path.name)
    return f".{path.name}" if len(name) <= _LONGEST_STEM else f".{zlib.crc32(name):08x}"


def _scratch_path(path: Path, ending: str) -> Path:
    return path.with_name(f"{_hidden_stem(path)}.{uuid.uuid4().hex[:8]}.{ending}")


def _rename(source: Path, target: Path) -> None:
    for seconds in _RETRY_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def _copy_mode(path: Path, scratch: Path) -> None:
    """Keep a private file private."""
    with suppress(OSError):  # it may not exist yet, and some file systems have no modes
        shutil.copymode(path, scratch)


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
    """Yield a scratch path with the same suffix, which takes the place of `path` once the block has succeeded.

    Where `path` is a symbolic link, its target is replaced.
    """
    path = Path(path)
    with writing(path):
        check_replaceable(path)
        target = path.resolve() if path.is_symlink() else path
        scratch = _scratch_path(target, f"part{path.suffix}")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            _copy_mode(target, scratch)
            _rename(scratch, target)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: PathLike) -> Iterator[Path]:
    """Yield an empty scratch folder, which takes the place of `path` once the block has succeeded.

    All that `path` held is deleted, so the caller must know that it holds nothing of the user's.
    """
    with writing(path):
        target = Path(path).resolve()
        if target.exists() and not target.is_dir():
            raise OdtkError(f"{path}: is a file, not a folder")
        scratch, previous = _scratch_path(target, "part"), _scratch_path(target, "previous")
        scratch.mkdir(parents=True)
        try:
            yield scratch
            _copy_mode(target, scratch)
            if target.exists():
                _rename(target, previous)
            _rename(scratch, target)
        finally:
            if previous.exists() and not target.exists():
                _rename(previous, target)
            for leftover in (scratch, previous):
                shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def claimed(*paths: Path, wait: float = 0) -> Iterator[None]:
    """Keep other jobs from writing these paths, and clear what a killed one left. A lock dies with its process."""
    with ExitStack() as stack:
        for path in dict.fromkeys(each.resolve() for each in paths):
            stack.enter_context(_locked(path, wait))
        yield


@contextmanager
def _locked(path: Path, wait: float) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_name(f"{_hidden_stem(path)}.lock"))
    with writing(path):
        try:
            lock.acquire(timeout=wait)
        except Timeout:
            raise OdtkError(f"{path}: another job is writing this; wait for it, or choose another name") from None
    try:
        for leftover in path.parent.glob(f"{glob.escape(_hidden_stem(path))}.????????.part*"):
            (shutil.rmtree if leftover.is_dir() else os.unlink)(leftover)
        yield
    finally:
        if os.name == "posix":  # elsewhere filelock removes it
            Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
