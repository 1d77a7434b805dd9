"""Reading what `torch.save` wrote without running code from it, or else saying what is wrong with the file."""

import errno
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import torch

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError
from odtk.models.legacy_torch_file import SIGNATURE as LEGACY_SIGNATURE
from odtk.models.legacy_torch_file import pickled_code_error, read_legacy_file

_ZIP_SIGNATURE = b"PK\x03\x04"
_GIT_LFS_SIGNATURE = b"version https://git-lfs"
_SIGNATURE_BYTES = 32
# What `zipfile` raises for a header that makes no sense.
_BAD_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError, OSError)


def read_torch_file(path: PathLike) -> Any:
    """The tensors and plain values in a file of either of torch's formats, on the CPU."""
    with Path(path).open("rb") as file:
        try:
            return _read(file)
        except OdtkError as error:
            raise OdtkError(f"{path}: {error}") from error


def _read(file: BinaryIO) -> Any:
    start = file.read(_SIGNATURE_BYTES)
    if start.startswith(_ZIP_SIGNATURE):
        _check_archive(file)
        return _load_archive(file)
    if start.startswith(LEGACY_SIGNATURE):
        return read_legacy_file(file)
    if _ZIP_SIGNATURE.startswith(start) or LEGACY_SIGNATURE.startswith(start):
        raise OdtkError(f"is cut off: it has {len(start)} bytes")
    if start.startswith(_GIT_LFS_SIGNATURE):
        raise OdtkError("is a Git LFS pointer, not a checkpoint; run git lfs pull to get the file")
    raise OdtkError("is not a checkpoint: it does not start as the files of torch.save do")


def _check_archive(file: BinaryIO) -> None:
    """torch writes checksums but never reads them, and would take damaged weights for good ones."""
    try:
        if not zipfile.is_zipfile(file):
            raise OdtkError("is cut off: the end of its zip archive is missing")
        with zipfile.ZipFile(file) as archive:
            names, damaged = {name.partition("/")[2] for name in archive.namelist()}, archive.testzip()
    except OdtkError:
        raise
    except _BAD_ZIP_ERRORS as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # EINVAL is a seek to a bad offset
            raise
        raise OdtkError(f"is damaged: {error}") from error
    if damaged:
        raise OdtkError(f"is damaged: the checksum of {damaged} is wrong")
    if "data.pkl" not in names:
        raise OdtkError("is a zip archive, not a checkpoint")
    if "constants.pkl" in names:
        raise OdtkError("is a TorchScript model, not a checkpoint")


def _load_archive(file: BinaryIO) -> Any:
    """The checksums were right, so whatever fails here is not damage."""
    try:
        file.seek(0)
        return torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError) as error:
        file.seek(0)
        if isinstance(error, pickle.UnpicklingError) and (names := _pickled_code(file)):
            raise pickled_code_error(min(names)) from error
        # The first line of an unpickling error only advises loading the file in the unsafe way.
        reason = str(error.__context__ or error).strip().partition("\n")[0]
        raise OdtkError(f"torch {torch.__version__} cannot load it: {reason}") from error


def _pickled_code(file: BinaryIO) -> list[str]:
    try:
        return torch.serialization.get_unsafe_globals_in_checkpoint(file)
    except pickle.UnpicklingError:  # such as a newer pickle protocol
        return []
