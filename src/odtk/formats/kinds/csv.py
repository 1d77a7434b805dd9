"""CSV, one row an object. A row with an image and nothing else is an image without objects."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from odtk.errors import OdtkError
from odtk.formats import output
from odtk.formats.collector import Attributes, Collector
from odtk.formats.format import Destination, Format, Preview
from odtk.formats.outlines import corners_of
from odtk.formats.source import LabelSource
from odtk.formats.text import flag, numbers, pixel_count, read_start, read_text
from odtk.labels import LabelSet

_CORNERS = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]
_BOX = ["cx", "cy", "w", "h", "theta"]
_HEADER = ["image", "image_width", "image_height", "class", "score", *_BOX, *_CORNERS, "ignore", "crowd"]
_FORMULA = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs a cell that starts so


def escape_cell(text: str) -> str:
    """Keep a spreadsheet from running a user's text as a formula."""
    return f"'{text}" if text.lstrip("' \n").startswith(_FORMULA) else text


def _unescape_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and escape_cell(text[1:]) == text else text


def recognise(file: Preview) -> bool:
    lines = file.start.lower().splitlines()
    return any(
        all(word in line for word in (b"image", b"class", b"x1"))
        for line in (lines if file.suffix in (".csv", ".tsv") else lines[:1])
    )


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows below the header, which also shows the separator."""
    text = io.StringIO(read_text(path), newline="")
    for start, line in enumerate(text, 1):
        separator = max(",;\t|", key=line.count)
        header = [cell.strip(' \t\r\n"').lower() for cell in line.split(separator)]
        if {"image", "class", *_CORNERS} <= set(header):
            if twice := [key for key in ("image", "class", "score", *_CORNERS) if header.count(key) > 1]:
                raise OdtkError(f"{path}: line {start}: there are two columns called {twice[0]}")
            break
    else:
        raise OdtkError(f"{path}: no header row with the columns image, class, {', '.join(_CORNERS)}")
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise csv.Error(f"{len(cells)} cells under {len(header)} column names")
            row = {key: cell.strip() for key, cell in zip(header, cells, strict=False) if cell.strip()}
            if separator != ",":  # such files come from countries with a decimal comma
                row.update({key: row[key].replace(",", ".") for key in ("score", *_CORNERS) if key in row})
            if row and row.get("x1", "").lower() != "x1":  # files that were joined repeat the header
                yield start + reader.line_num, row
    except csv.Error as error:
        raise OdtkError(f"{path}: line {start + reader.line_num}: {error}") from None


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    [path] = files
    found, place = Collector(source), f"{path}: line {{}}"
    for number, row in _rows(path):
        if "image" not in row:
            raise OdtkError(f"{path}: line {number}: image is missing")
        size = [pixel_count(row.get(key)) for key in ("image_width", "image_height")]
        found.image(place, _unescape_cell(row["image"]), size=size, again=True)
        if _is_object(row):
            with found.entry(number):
                if "class" not in row:
                    raise OdtkError("class is missing")
                score = numbers(row, "score")[0] if "score" in row else np.nan
                ignore, crowd = flag(row, "ignore", "difficult"), flag(row, "crowd", "iscrowd")
                attributes = Attributes(_unescape_cell(row["class"]), number, ignore, crowd, score)
                found.quad(attributes, numbers(row, *_CORNERS))
    return found.finish()


def _is_object(row: dict[str, str]) -> bool:
    return "class" in row or not row.keys().isdisjoint(_CORNERS)


def is_own_result(path: Path) -> bool:
    has_our_header = read_start(path).splitlines()[:1] == [",".join(_HEADER).encode()]
    return has_our_header and all("score" in row for _, row in _rows(path) if _is_object(row))


def write(labels: LabelSet, to: Destination) -> None:
    """UTF-8 with a byte order mark, without which Excel garbles names in other scripts."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_HEADER)
    names = [escape_cell(each.name) for each in labels.categories]
    scores = [""] * len(labels) if labels.scores is None else labels.scores.astype(np.float64).round(8).tolist()
    corners = corners_of(labels.boxes, labels.quads).reshape(-1, 8)
    shapes = np.c_[labels.boxes[:, :4].round(3), labels.boxes[:, 4].round(6), corners.round(3)]
    flags = np.c_[labels.ignore, labels.crowd].astype(int).tolist()
    for index, info in enumerate(labels.images):
        image = escape_cell(info.file_name), info.width or "", info.height or ""
        objects = [
            (*image, names[labels.labels[row]], scores[row], *shapes[row].tolist(), *flags[row])
            for row in labels.rows_of(index).tolist()
        ]
        writer.writerows(objects or [image + ("",) * (len(_HEADER) - len(image))])
    output.write_file(to.path, text.getvalue().encode("utf-8-sig"))


CSV = Format(
    "csv",
    "CSV with the columns image, class and x1 to y4",
    (".csv",),
    recognise,
    read,
    single_file=True,
    write=write,
    output_suffixes=(".csv",),
    keeps=("scores", "ignore", "crowd"),
    is_own_result=is_own_result,
)
