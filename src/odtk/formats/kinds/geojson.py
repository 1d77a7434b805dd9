"""GeoJSON: polygons on a map, placed in georeferenced images by their coordinates.

This does not go through pyogrio, as the other map formats do. For 20,000 polygons, pyogrio took twice as long to read
and four times as long to write, and GDAL opens whatever file or URL a layer names as its `crs`.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from odtk.errors import OdtkError
from odtk.formats import maps, output
from odtk.formats.format import Destination, Format
from odtk.formats.source import LabelSource
from odtk.formats.text import decode_json, read_bytes
from odtk.images.raster_grid import LON_LAT
from odtk.labels import LabelSet


class _Geometry(msgspec.Struct, gc=False):
    type: str
    coordinates: msgspec.Raw = msgspec.Raw(b"[]")
    geometries: list["_Geometry"] | None = None


class _Feature(msgspec.Struct, gc=False):
    geometry: _Geometry | None = None
    properties: dict[str, Any] | None = None


class _File(msgspec.Struct):
    features: list[_Feature]
    crs: dict[str, Any] | None = None  # from before RFC 7946; GDAL still writes it for projected layers
    odtk: dict[str, Any] = {}


def _crs(file: _File, path: Path) -> str:
    """Only a code is passed on to GDAL."""
    name = str(file.crs.get("properties", "")) if file.crs else "CRS84"
    if "CRS84" in name.upper():
        return LON_LAT
    if not (code := re.search(r"(?:EPSG(?:[:/][\d.]*)?[:/]|'code': '?)(\d+)", name, re.IGNORECASE)):
        raise OdtkError(f"{path}: crs must name an EPSG code; or save the layer in longitude and latitude")
    return f"EPSG:{code[1]}"


def _points(geometry: _Geometry | None, name: str) -> list[list[float]]:
    """The outer rings of a polygon's parts, joined."""
    if geometry is None or geometry.type not in ("Polygon", "MultiPolygon"):
        return [point for part in (geometry and geometry.geometries) or () for point in _points(part, name)]
    polygon: Any = list[list[list[float]]]
    is_single = geometry.type == "Polygon"
    parts = decode_json(geometry.coordinates, polygon if is_single else list[polygon], name)
    points = [point[:2] for part in ([parts] if is_single else parts) for ring in part[:1] for point in ring]
    if min(map(len, points), default=2) < 2:
        raise OdtkError(f"{name}: each point of a polygon needs two numbers")
    return points


def _layer(path: Path) -> maps.Layer:
    file = decode_json(read_bytes(path), _File, path)
    features = [
        maps.MapFeature(np.array(_points(each.geometry, f"{path}: features[{number}]")), each.properties or {})
        for number, each in enumerate(file.features)
    ]
    return maps.Layer(path, _crs(file, path), features, file.odtk.get("heading") is True)


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    return maps.place_on_images(source, map(_layer, files))


def write(labels: LabelSet, to: Destination) -> None:
    """RFC 7946, a feature a line."""
    table = maps.to_table(labels, to, lon_lat=True)
    lines = []
    for ring, *values in zip(
        table.rings.round(9).tolist(), *(each.tolist() for each in table.columns.values()), strict=True
    ):
        properties = {
            key: value
            for key, value in zip(table.columns, values, strict=True)
            if value is not None and value is not False
        }
        geometry: dict[str, Any] = {"type": "Polygon", "coordinates": [ring]}
        if halves := maps.split_at_antimeridian(ring):
            geometry = {"type": "MultiPolygon", "coordinates": [[each] for each in halves]}
        lines.append(msgspec.json.encode({"type": "Feature", "properties": properties, "geometry": geometry}))
    mark = msgspec.json.encode({"heading": bool(labels.heading)})
    output.write_file(
        to.path, b'{"type":"FeatureCollection","odtk":%b,"features":[\n%b\n]}\n' % (mark, b",\n".join(lines))
    )


def is_own_result(path: Path) -> bool:
    file = decode_json(read_bytes(path), _File, path)
    return bool(file.odtk) and all((each.properties or {}).get("score") is not None for each in file.features)


GEOJSON = Format(
    "geojson",
    "GeoJSON",
    (".geojson", ".json"),
    lambda file: file.has_json_list("features"),
    read,
    write=write,
    output_suffixes=(".geojson",),
    keeps=("scores", "ignore", "crowd", "heading"),
    is_own_result=is_own_result,
    georeferenced=True,
)
