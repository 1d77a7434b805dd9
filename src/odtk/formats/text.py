"""Label files as lines, XML and JSON, with the limits that every parser shares."""

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import msgspec

from odtk.errors import OdtkError

MAX_JSON_BYTES = 2**31
MAX_TEXT_BYTES = 2**29

_NUMBER = re.compile(r'(?<![^\s,;"])[-+]?[.\d]+(?:e[-+]?\d+)?(?![^\s,;"])')
_COMMENT = re.compile(r"#+(\s|\D*$)")  # not a spreadsheet's #N/A before the other numbers
_HEADER = re.compile(r"[\w ]{1,40}:|.{0,80}\bx1\b")  # DOTA's "gsd:0.15", or a row of column names


def read_bytes(path: Path, limit: int = MAX_JSON_BYTES) -> bytes:
    """A label file's content, without a byte order mark."""
    try:
        if (size := path.stat().st_size) > limit:
            raise OdtkError(f"{path}: {size:,} bytes is past the limit of {limit >> 20:,} MB for such a file")
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise OdtkError(f"{path}: {error.strerror}") from error


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A label file's text, which must be UTF-8."""
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := read_bytes(path, limit).decode()):
            return text
    raise OdtkError(f"{path}: not UTF-8 text; save it as UTF-8")


def read_start(path: Path) -> bytes:
    """Enough of a file to tell its kind, without a byte order mark or leading blanks."""
    if path.exists() and not path.is_file():  # a pipe could be read only once, and a device may never end
        raise OdtkError(f"{path}: is not a plain file; save the labels in one")
    try:
        with path.open("rb") as file:
            return file.read(65536).removeprefix(codecs.BOM_UTF8).lstrip()
    except OSError as error:
        raise OdtkError(f"{path}: {error.strerror}") from error


def read_xml(path: Path, tag: str | None = None) -> ElementTree.Element:
    """An XML file's root. A file that declares an entity is refused, so none is ever expanded or fetched."""
    text = read_text(path)
    if "<!ENTITY" in text:
        raise OdtkError(f"{path}: declares XML entities, which label files may not")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise OdtkError(f"{path}: the XML is cut off or damaged ({error})") from None
    if tag not in (None, root.tag):
        raise OdtkError(f"{path}: starts with <{root.tag}>, where the files beside it have <{tag}>")
    return root


def children(element: ElementTree.Element) -> dict[str, str]:
    """The text of each child that has some, by its tag."""
    return {child.tag: text for child in element if (text := (child.text or "").strip())}


def numbers(fields: Mapping[str, str], *keys: str) -> list[float]:
    """The named fields as numbers, or an error that names the field."""
    values = []
    for key in keys:
        try:
            values.append(float(fields[key]))
        except (KeyError, ValueError):
            raise OdtkError(f"{key} is " + (f"not a number: {fields[key]!r}" if key in fields else "missing")) from None
    return values


def pixel_count(text: str | None) -> int:
    """An image's side, or 0 where the file does not give a usable one."""
    match = re.fullmatch(r"\s*(\d{1,9})(\.\d*)?\s*", text or "")
    return int(match[1]) if match else 0


def is_set(flag: object) -> bool:
    """Whether a flag is on, however the file spells it."""
    return str(flag).strip().lower() not in ("", "0", "0.0", "false", "no", "none", "unspecified")


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines of a file of one object a line, less blank ones, comments and the header."""
    started, title = False, None
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.strip()
        if not line.strip(",; \t") or (line[0] == "#" and _COMMENT.match(line)):
            continue
        if started or _NUMBER.match(line) or len(_NUMBER.findall(line[:1000])) >= 4:
            started = True
            yield number, line
        elif not _HEADER.match(line):
            title = title or (number, line)
    if title and not started:
        raise OdtkError(f"{path}: line {title[0]}: {title[1][:60]!r} is not an object in any known format")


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
                bytes(data).decode()  # another encoding is the likelier cause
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
