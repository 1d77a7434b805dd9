"""Telling a file of earlier results, which a job may replace, from one that could hold somebody's labels."""

from pathlib import Path

import msgspec

from odtk.errors import OdtkError
from odtk.formats import table
from odtk.formats.text import decode_json, read_bytes


class _Object(msgspec.Struct, gc=False):
    score: float | None = None


class _Feature(msgspec.Struct, gc=False):
    properties: _Object


class _File(msgspec.Struct):
    annotations: list[_Object] | None = None
    features: list[_Feature] | None = None
    odtk: msgspec.Raw = msgspec.Raw()


def holds_only_results(path: Path, name: str) -> bool:
    """Whether every object in a file of the format `name` has a score. JSON without objects must be our own."""
    if name == "dota-task1":  # its writer touches only files of results
        return True
    if name not in ("coco", "csv", "geojson") or not path.is_file():
        return False
    if not path.stat().st_size:
        return True
    try:
        if name == "csv":
            return all("score" in row for _, row in table.rows(path) if "class" in row or "x1" in row)
        file = decode_json(read_bytes(path), _File | list[_Object], path)
    except OdtkError:
        return False
    file = _File(file) if isinstance(file, list) else file
    objects = [*(file.annotations or ()), *(each.properties for each in file.features or ())]
    return all(each.score is not None for each in objects) if objects else bool(file.odtk)
