"""Label files as lines, XML and JSON, with the limits that every parser shares."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Mapping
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
_COMMA_NUMBER = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")

# How tools and spreadsheets in the commonest languages spell a flag. DOTA's tools write 2 for an object cut by a tile.
_ON = {"1", "2", "true", "yes", "y", "on", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar", "истина"}
_OFF = {"0", "-0", "false", "no", "n", "off", "falsch", "faux", "falso", "onwaar", "ложь"}
_OFF |= {"", "-", "none", "null", "nan", "na", "n/a", "#n/a", "unspecified"}  # no value was given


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


def file_called(name: str, folder: Path) -> Path | None:
    """The file in a folder that has this name, in any letter case."""
    return next((each for each in folder.glob(name, case_sensitive=False) if each.is_file()), None)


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


def to_numbers(texts: Iterable[str]) -> list[float]:
    """The texts as numbers, or an error that shows the first that is none."""
    try:
        return list(map(float, texts))
    except ValueError as error:
        raise OdtkError(f"not a number: {str(error).partition(': ')[2][:60]}") from None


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
    match = re.fullmatch(r"\s*(\d{1,9})([.,]0*|\.\d*)?\s*", text or "")
    return int(match[1]) if match else 0


def flag(fields: Mapping[str, Any], *keys: str) -> bool:
    """Whether any of the named flags is on. A value that means neither on nor off is an error."""
    for key in keys:
        if (value := fields.get(key)) is None or value == "0":
            continue
        word = re.sub(r"(?<=\d)[.,]0*$", "", str(value).strip().lower())
        if word in _ON:
            return True
        if word not in _OFF:
            raise OdtkError(f"{key} is {str(value)[:40]!r}, which is neither on nor off; write 1 or 0")
    return False


def object_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines of a file of one object a line, less blank ones, comments and the header.

    A file that has nothing but prose gives its first line, which no reader accepts.
    """
    started, title = False, None
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.strip()
        if not line.strip(",; \t") or (line[0] == "#" and _COMMENT.match(line)):
            continue
        if started or _NUMBER.match(line) or len(_NUMBER.findall(line[:1000])) >= 4:
            started = True
            yield number, _with_decimal_points(line) if "," in line else line
        elif not _HEADER.match(line):
            title = title or (number, line)
    if title and not started:
        yield title


def _with_decimal_points(line: str) -> str:
    """Rewrite "0 0,512 0,433 0,2 0,1". Four pairs, as in "86,27 126,57 114,73 74,43", are too few for such numbers."""
    fields = re.split(r"[; \t]+", line.rstrip(";"))
    is_number = [bool(_COMMA_NUMBER.fullmatch(each)) for each in fields]
    has_corners = sum(is_number) >= 8
    is_yolo = len(fields) >= 5 and all(is_number) and "," not in fields[0]
    if not (has_corners or is_yolo):
        return line
    return " ".join(each.replace(",", ".") if known else each for each, known in zip(fields, is_number, strict=True))


def decode_json(data: bytes | msgspec.Raw, shape: Any, name: object) -> Any:
    """Parse JSON into the type `shape`, taking numbers written as strings. `name` starts any message."""
    try:
        try:
            return msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError as error:
            text = bytes(data)
            text.decode()  # GBK and Shift JIS break the syntax too, and then the encoding is the cause
            if (at := re.search(r"\(byte (\d+)\)", str(error))) is None:
                raise
            if b"\0" in text:
                raise UnicodeError from None
            if text[int(at[1]) :][:1] not in (b"N", b"I"):
                line = text.count(b"\n", 0, int(at[1])) + 1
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
