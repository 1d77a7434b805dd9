"""Label files as text and JSON, with the limits that every parser shares."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

import msgspec

from odtk.errors import OdtkError

MAX_FILE_BYTES = 2**31


def read_bytes(path: Path) -> bytes:
    """A label file's content, without a byte order mark."""
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise OdtkError(f"{path}: {size:,} bytes is past the limit of {MAX_FILE_BYTES >> 30} GB for a label file")
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise OdtkError(f"{path}: {error.strerror}") from error


def read_text(path: Path) -> str:
    """A label file's text, which must be UTF-8."""
    try:
        return read_bytes(path).decode()
    except UnicodeDecodeError as error:
        raise OdtkError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def decode_json(data: bytes | msgspec.Raw, shape: Any, name: object) -> Any:
    """Parse JSON into the type `shape`, taking numbers written as strings. `name` starts any message."""
    try:
        try:
            return msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.DecodeError as error:
            at = re.search(r"\(byte (\d+)\)", str(error))
            if at is None or isinstance(error, msgspec.ValidationError):
                raise
            if bytes(data)[int(at[1]) :][:1] not in (b"N", b"I"):
                line = bytes(data).count(b"\n", 0, int(at[1])) + 1
                raise OdtkError(f"{name}: line {line}: {error}") from None
        # Python writes NaN and Infinity bare. As strings they reach the checks, which can name their entry.
        quoted = msgspec.json.encode(json.loads(bytes(data), parse_constant=str))
        return msgspec.json.decode(quoted, type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise OdtkError(f"{name}: {str(error).replace('`$.', '`').replace('`$', '`')}") from None
    except (msgspec.DecodeError, json.JSONDecodeError) as error:
        raise OdtkError(f"{name}: the JSON is cut off or damaged ({error})") from None
    except UnicodeError:
        raise OdtkError(f"{name}: not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise OdtkError(f"{name}: the JSON is nested too deeply to be labels") from None
