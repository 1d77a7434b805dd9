"""Writing an inspection's files into a folder that may also hold the user's own.

A hidden file in the folder lists the checksums of what was written, and a later run replaces only files that match.
"""

import hashlib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from odtk._utils.atomic import check_replaceable, replacing, writing
from odtk.errors import OdtkError, option

PLOTS, SHEET, PROBLEMS = "plots.png", "sheet.png", "problems.log"
_CHECKSUMS = ".odtk-inspect"


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _our_checksum(path: Path) -> str | None:
    """The checksum of a file that an earlier run wrote and nobody has changed since, or else None."""
    record = path.with_name(_CHECKSUMS)
    if not (path.is_file() and record.is_file()):
        return None
    checksum = _checksum(path.read_bytes())
    return checksum if checksum.encode() in record.read_bytes().split() else None


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a folder in which saving would replace one of the user's files."""
    if folder.exists() and not folder.is_dir():
        raise OdtkError(f"{folder}: is a file, not a folder")
    for path in (folder / name for name in (PLOTS, SHEET, PROBLEMS)):
        check_replaceable(path)
        if path.exists() and not overwrite and not _our_checksum(path):
            advice = f"name another folder, or pass {option('overwrite', True)} to replace it"
            raise OdtkError(f"{path}: exists, and is not as an earlier inspection left it; {advice}")


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write all of the files or none, and remove an earlier run's file that has no successor."""
    earlier = {name: checksum for name in (PLOTS, SHEET, PROBLEMS) if (checksum := _our_checksum(folder / name))}
    # The record is renamed first and still lists the earlier files, so it is right wherever a kill interrupts.
    checksums = sorted({*earlier.values(), *map(_checksum, contents.values())})
    with ExitStack() as stack:
        for name, content in {**contents, _CHECKSUMS: "\n".join(checksums).encode()}.items():
            stack.enter_context(replacing(folder / name)).write_bytes(content)
    for name in earlier.keys() - contents.keys():
        with writing(folder / name):
            (folder / name).unlink()
