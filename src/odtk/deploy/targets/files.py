"""Writing a target's files: all of them or none, and never over a file that is the user's."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from odtk._utils.atomic import check_replaceable, replacing
from odtk.errors import OdtkError, option
from odtk.inference.runtimes.export_format import METADATA_KEY

TEMPLATES = Path(__file__).with_name("templates")
CONFIG_HEADER = "# Written by odtk export."  # begins each config, which is how a later export knows it


def check_ours(path: Path, is_ours: Callable[[bytes], object], overwrite: bool) -> None:
    """Refuse to replace a file unless it is empty, or `is_ours` recognises its content."""
    check_replaceable(path)
    if not overwrite and path.is_file() and (content := path.read_bytes()) and not is_ours(content):
        raise not_ours(path)


def not_ours(path: Path) -> OdtkError:
    return OdtkError(
        f"{path}: exists, and was not written by odtk export for this target; "
        f"choose another name, or replace it with {option('overwrite', True)}"
    )


def is_our_config(content: bytes) -> bool:
    return content.startswith(CONFIG_HEADER.encode())


def onnx_metadata(content: bytes) -> str | None:
    """odtk's metadata, if this is an ONNX file that has any."""
    try:
        properties = onnx.load_from_string(content).metadata_props
    except DecodeError:
        return None
    return next((each.value for each in properties if each.key == METADATA_KEY), None)


def write_to_disk(path: Path, content: bytes) -> None:
    """Some file systems report a full disk only when the file is flushed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def replace_files(files: Mapping[Path, bytes]) -> None:
    """No file takes its place until all are on the disk."""
    with ExitStack() as stack:
        for path, content in files.items():
            write_to_disk(stack.enter_context(replacing(path)), content)
