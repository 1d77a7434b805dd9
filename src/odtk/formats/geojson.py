"""GeoJSON: polygons on a map, placed in georeferenced images by their coordinates."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError
from odtk.formats.collector import Collector, Tag
from odtk.formats.source import Source
from odtk.formats.text import decode_json, is_set, read_bytes
from odtk.geometry import to_corners, wrap_angle
from odtk.images import list_images, locate_images
from odtk.images.raster_grid import LON_LAT, Grid, ground_vectors, read_grid
from odtk.labels import LabelSet

logger = logging.getLogger(__name__)

_CLASS_KEYS = ("class", "class_name", "classname", "category", "label", "class_id", "type_id", "type")
_NO_CLASS = "object"


class _Geometry(msgspec.Struct, gc=False):
    type: str
    coordinates: msgspec.Raw = msgspec.Raw(b"[]")


class _Feature(msgspec.Struct, gc=False):
    geometry: _Geometry | None = None
    properties: dict[str, Any] | None = None


class _File(msgspec.Struct):
    features: list[_Feature]
    crs: dict[str, Any] | None = None  # from before RFC 7946; GDAL still writes it for projected layers
    odtk: dict[str, Any] = {}


class _Shape(NamedTuple):
    tag: Tag
    points: np.ndarray  # (K, 2) in the layer's coordinates
    properties: dict[str, Any]


def grid_of(image: Path) -> Grid:
    """An image's place on the map, or a refusal."""
    if (grid := read_grid(image)) is None:
        raise OdtkError(f"{image}: is not georeferenced, so its objects have no place in GeoJSON; write .json or .csv")
    return grid


def _axes(boxes: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The ground length in metres, and the compass bearing in degrees, of each box's w and h: two of (N, 2)."""
    corners = to_corners(boxes)
    sides = grid.to_map((corners + np.roll(corners, -1, 1)) / 2)  # the middles of -h, +w, +h and -w
    east, north = np.moveaxis(ground_vectors(sides[:, [3, 0]], sides[:, [1, 2]]), -1, 0)
    return np.hypot(east, north), np.degrees(np.arctan2(east, north))


def _polygon(ring: list[list[float]]) -> dict[str, Any]:
    """RFC 7946 has a shape cut in two where it crosses the antimeridian."""
    if max(ring)[0] - min(ring)[0] <= 180:
        return {"type": "Polygon", "coordinates": [ring]}
    import shapely

    shape = shapely.Polygon([(lon % 360, lat) for lon, lat in ring])
    halves = [(shape & shapely.box(180 * side, -90, 180 * side + 180, 90), 360 * side) for side in (0, 1)]
    rings = [
        np.array(shapely.geometry.polygon.orient(half).exterior.coords) - (by, 0) for half, by in halves if half.area
    ]
    return {"type": "MultiPolygon", "coordinates": [[each.round(9).tolist()] for each in rings]}


def _features(labels: LabelSet, image: int, grid: Grid) -> Iterator[dict[str, Any]]:
    rows = labels.rows_of(image)
    boxes = labels.boxes[rows].astype(np.float64)
    rings = grid.to_map(to_corners(boxes))[:, [0, 1, 2, 3, 0]]
    rings[..., 0] = wrap_angle(rings[..., 0], 360)
    first, second = (ground_vectors(rings[:, 0], rings[:, corner]) for corner in (1, 3))
    clockwise = first[:, 0] * second[:, 1] < first[:, 1] * second[:, 0]
    rings[clockwise] = rings[clockwise, ::-1]
    metres, bearings = _axes(boxes, grid)
    along = np.zeros(len(rows), int) if labels.heading else metres.argmax(1)
    each, turn = np.arange(len(rows)), 360 if labels.heading else 180
    measures = np.c_[
        metres[each, along].round(4), metres[each, 1 - along].round(4), (bearings[each, along] % turn).round(3) % turn
    ]
    for row, ring, (length, width, bearing) in zip(
        rows.tolist(), rings.round(9).tolist(), measures.tolist(), strict=True
    ):
        properties: dict[str, Any] = {"class": labels.categories[labels.labels[row]].name}
        if labels.scores is not None:
            properties["score"] = round(float(labels.scores[row]), 8)
        properties |= {
            "length_m": length,
            "width_m": width,
            "bearing": bearing,
            "image": labels.images[image].file_name,
        }
        properties |= {flag: True for flag in ("ignore", "crowd") if getattr(labels, flag)[row]}
        yield {"type": "Feature", "properties": properties, "geometry": _polygon(ring)}


def encode(labels: LabelSet, images: PathLike | None = None) -> bytes:
    """RFC 7946, a feature a line. Unless their folder is given, the images are sought near the labels' own file."""
    if (folder := images or Source(labels.source).image_folder) is None:
        raise OdtkError(f"{labels.source}: GeoJSON needs the georeferenced images beside this, or in images/")
    paths = locate_images([each.file_name for each in labels.images], folder)
    lines = [
        msgspec.json.encode(feature)
        for image, path in enumerate(paths)
        if len(labels.rows_of(image))
        for feature in _features(labels, image, grid_of(path))
    ]
    mark = msgspec.json.encode({"heading": bool(labels.heading)})
    return b'{"type":"FeatureCollection","odtk":%b,"features":[\n%b\n]}\n' % (mark, b",\n".join(lines))


def _crs(file: _File, path: Path) -> str:
    """Only a code is passed on to GDAL, which would open any file or URL named here."""
    name = str(file.crs.get("properties", "")) if file.crs else "CRS84"
    if "CRS84" in name.upper():
        return LON_LAT
    if not (code := re.search(r"(?:EPSG(?:[:/][\d.]*)?[:/]|'code': '?)(\d+)", name, re.IGNORECASE)):
        raise OdtkError(f"{path}: crs must name an EPSG code; or save the layer in longitude and latitude")
    return f"EPSG:{code[1]}"


def _points(geometry: _Geometry, name: str) -> np.ndarray:
    """The outer rings of a polygon's parts, joined."""
    polygon: Any = list[list[list[float]]]
    parts = decode_json(geometry.coordinates, polygon if geometry.type == "Polygon" else list[polygon], name)
    points = [
        point[:2] for part in ([parts] if geometry.type == "Polygon" else parts) for ring in part[:1] for point in ring
    ]
    if points and (len(points) < 3 or min(map(len, points)) < 2 or not np.isfinite(points).all()):
        raise OdtkError(f"{name}: a polygon needs three or more points, each of two finite numbers")
    return np.array(points)


def _shapes(file: _File, path: Path, crs: str, found: Collector) -> Iterator[_Shape]:
    tables = [
        {key.strip().lower(): value for key, value in (each.properties or {}).items() if value not in (None, "")}
        for each in file.features
    ]
    class_key = next((key for key in _CLASS_KEYS if any(key in each for each in tables)), None)
    for number, (feature, table) in enumerate(zip(file.features, tables, strict=True)):
        name, geometry = f"{path}: features[{number}]", feature.geometry
        if (
            geometry is None
            or geometry.type not in ("Polygon", "MultiPolygon")
            or not len(points := _points(geometry, name))
        ):
            found.skipped["features that are not polygons"] += 1
            continue
        if crs == LON_LAT and (np.abs(points) > (360, 90)).any():
            raise OdtkError(f"{name}: {points[0].tolist()} is not a longitude and latitude, and no other crs is named")
        if class_key is not None and class_key not in table:
            raise OdtkError(f"{name}: has no {class_key!r}, which other features have")
        try:
            score = float(table.get("score", np.nan))
        except (TypeError, ValueError):
            raise OdtkError(f"{name}: score is not a number: {table['score']!r}") from None
        label = _NO_CLASS if class_key is None else str(table[class_key]).strip()
        yield _Shape(Tag(label, number, is_set(table.get("ignore")), is_set(table.get("crowd")), score), points, table)


def _grids(source: Source) -> dict[str, Grid]:
    """The georeferenced images, by their names in the image folder."""
    folder = source.image_folder
    if folder is None and source.truth is not None:
        folder = Source(source.truth.source).image_folder
    if folder is None:
        raise OdtkError(f"{source.path}: GeoJSON cannot be read without its georeferenced images; give --images")
    grids = {
        path.relative_to(folder).as_posix() if path != folder else path.name: read_grid(path)
        for path in list_images(folder)
    }
    if not any(grids.values()):
        raise OdtkError(f"{folder}: no image here is georeferenced, so {source.path} cannot be placed on one")
    return {name: grid for name, grid in grids.items() if grid is not None}


def _placed(
    shapes: Sequence[_Shape], bounds: np.ndarray, crs: str, name: str, grid: Grid
) -> Iterator[tuple[_Shape, np.ndarray]]:
    """The shapes that reach into an image, with their points in its pixels. One that is mostly outside is ignored."""
    import shapely

    steps = np.linspace(-0.05, 1.05, 9)
    extent = grid.to_map(np.stack(np.meshgrid(steps * grid.width, steps * grid.height), -1).reshape(-1, 2), crs)
    near = np.flatnonzero(((bounds[:, 1] >= extent.min(0)) & (bounds[:, 0] <= extent.max(0))).all(1))
    shapes = [shapes[row] for row in near.tolist() if shapes[row].properties.get("image", name) == name]
    if not shapes:
        return
    counts = [len(each.points) for each in shapes]
    pixels = grid.to_pixels(np.concatenate([each.points for each in shapes]), crs)
    hulls = shapely.convex_hull(shapely.multipoints(pixels, indices=np.repeat(np.arange(len(shapes)), counts)))
    inside = shapely.area(shapely.intersection(hulls, shapely.box(0, 0, grid.width, grid.height)))
    for shape, points, part, whole in zip(
        shapes, np.split(pixels, np.cumsum(counts)[:-1]), inside, shapely.area(hulls), strict=True
    ):
        if part > 0:
            yield shape._replace(tag=shape.tag._replace(ignore=shape.tag.ignore or part < whole / 2)), points


def read(source: Source, paths: Sequence[Path]) -> LabelSet:
    """A layer labels the image that shares its name, or else every image that its polygons lie on."""
    found, grids = Collector(source), _grids(source)
    bearings: list[Any] = []
    started: set[str] = set()
    heading = True
    for path in paths:
        file = decode_json(read_bytes(path), _File, path)
        crs, place = _crs(file, path), f"{path}: features[{{}}]"
        heading &= file.odtk.get("heading") is True
        shapes = list(_shapes(file, path, crs, found))
        for shape in shapes:  # `image` tells overlapping images apart, and counts only where it names one
            if str(shape.properties.get("image")) not in grids:
                shape.properties.pop("image", None)
        bounds = np.reshape([(each.points.min(0), each.points.max(0)) for each in shapes], (-1, 2, 2))
        namesakes = [name for name in grids if Path(name).stem == path.stem]
        used = set()
        for name in namesakes or grids:
            placed = list(_placed(shapes, bounds, crs, name, grids[name]))
            if placed or namesakes or len(grids) == 1:
                started.add(name)
                found.image(place, name, size=(grids[name].width, grids[name].height), again=True)
            for shape, points in placed:
                found.outline(shape.tag, points)
                bearings.append(shape.properties.get("bearing"))
                used.add(shape.tag.number)
        if shapes and not used and len(paths) == 1:
            raise OdtkError(f"{path}: none of its polygons lies on an image; check its crs, and --images")
        if len(used) < len(shapes):
            found.skipped["features that lie on no image"] += len(shapes) - len(used)
    if (unused := len(grids) - len(started)) and source.truth is None:
        logger.warning(f"{source.path}: left out {unused:,} images on which no feature lies")
    labels = found.finish()
    if heading and all(isinstance(each, int | float) for each in bearings):
        return _facing(labels, np.array(bearings), grids)
    return labels


def _facing(labels: LabelSet, bearings: np.ndarray, grids: dict[str, Grid]) -> LabelSet:
    """Turn each box by the quarter turns that bring its front nearest its bearing."""
    boxes = labels.boxes.copy()
    for image, info in enumerate(labels.images):
        rows = labels.rows_of(image)
        axes = _axes(boxes[rows], grids[info.file_name])[1]
        turns = np.abs(wrap_angle(np.c_[axes, axes + 180] - bearings[rows, None], 360)).argmin(1)
        boxes[rows, 4] = wrap_angle(boxes[rows, 4] + turns * np.pi / 2)
        boxes[rows[turns % 2 == 1], 2:4] = boxes[rows[turns % 2 == 1], 3:1:-1]
    return replace(labels, boxes=boxes, heading=True, quads=None)
