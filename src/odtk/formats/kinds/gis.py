"""GeoPackage and Shapefile, through pyogrio. They are written in the images' own coordinate system."""

import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from odtk._utils.atomic import replacing, writing
from odtk.errors import OdtkError, require
from odtk.formats import maps
from odtk.formats.format import Destination, Format
from odtk.formats.source import LabelSource
from odtk.formats.text import read_start
from odtk.images.names import portable_name
from odtk.images.raster_grid import LON_LAT
from odtk.labels import LabelSet

# GDAL picks its driver by content, and some of its formats refer to other files. So no file reaches it without these.
_GEOPACKAGE_START, _SHAPEFILE_START = b"SQLite format 3\0", b"\0\0\x27\x0a"
_SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx")  # the last three are indexes
_MAX_SHAPEFILE_TEXT = 254  # bytes
_POLYGON = 3  # shapely's type id
# A Shapefile has no place for a mark, so a column carries it: 1 where `bearing` is a heading, and otherwise 0.
_MARK = "odtk_front"


@contextmanager
def _gdal(path: Path, failure: str) -> Iterator[Any]:
    """Yield pyogrio, and put the file's name in front of the errors that GDAL reports."""
    pyogrio = require("pyogrio", "geo")
    if portable_name(name := str(path.absolute())) != name:
        raise OdtkError(f"{path}: {failure}, because its path is not UTF-8; rename it")
    try:
        with warnings.catch_warnings(action="ignore"):  # such as that heights and measures are dropped
            yield pyogrio
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OdtkError(f"{path}: {failure}: {error}") from None
    except UnicodeDecodeError:
        raise OdtkError(f"{path}: its text is not in the encoding that it declares; save it as UTF-8") from None


def _layer(path: Path) -> maps.Layer:
    import shapely

    if not read_start(path).startswith((_GEOPACKAGE_START, _SHAPEFILE_START)):
        raise OdtkError(f"{path}: is neither a GeoPackage nor a Shapefile")
    if path.suffix.lower() == ".shp" and not any(path.with_suffix(each).exists() for each in (".dbf", ".DBF")):
        raise OdtkError(f"{path}: its classes are in {path.with_suffix('.dbf').name}, which is missing")
    with _gdal(path, "cannot be read") as pyogrio:
        layers = [(name, kind) for name, kind in pyogrio.list_layers(path.absolute()) if kind]
        names = [name for name, kind in layers if "Point" not in kind and "LineString" not in kind]
        if len(names) != 1:
            fault = (
                f"several layers of polygons ({', '.join(names)}); save the labels alone" if names else "no polygons"
            )
            raise OdtkError(f"{path}: has {fault}")
        about, _, geometry, columns = pyogrio.raw.read(
            path.absolute(), names[0], force_2d=True, datetime_as_string=True
        )
    if not about["crs"]:
        raise OdtkError(f"{path}: has no coordinate system; a Shapefile keeps it in a .prj file of the same name")
    features = []
    fields = {name: values.tolist() for name, values in zip(about["fields"], columns, strict=True)}
    for row, shape in enumerate(shapely.from_wkb(geometry, on_invalid="fix")):
        parts = shapely.get_parts(shapely.get_parts(shape))  # a collection may hold a multipolygon
        rings = shapely.get_exterior_ring(parts[shapely.get_type_id(parts) == _POLYGON])
        properties = {name: values[row] for name, values in fields.items() if values[row] == values[row]}  # NaN is null
        features.append(maps.MapFeature(shapely.get_coordinates(rings), properties))
    return maps.Layer(path, about["crs"], features, heading=set(fields.get(_MARK, ())) == {1})


def read(source: LabelSource, files: Sequence[Path]) -> LabelSet:
    return maps.place_on_images(source, map(_layer, files))


def _write(table: maps.MapTable, heading: bool, path: Path, scratch: Path, driver: str) -> None:
    import shapely

    shapes = shapely.polygons(table.rings)
    for row, ring in enumerate(table.rings.tolist() if table.crs == LON_LAT else ()):
        if halves := maps.split_at_antimeridian(ring):
            shapes[row] = shapely.MultiPolygon([shapely.Polygon(each) for each in halves])
    is_multi = bool((shapely.get_type_id(shapes) != _POLYGON).any())
    columns = table.columns | {_MARK: np.full(len(shapes), heading, np.int32)}
    with _gdal(path, "cannot be written") as pyogrio:
        pyogrio.raw.write(
            scratch.absolute(),
            shapely.to_wkb(shapes),
            list(columns.values()),
            list(columns),
            layer="objects",
            driver=driver,
            geometry_type="MultiPolygon" if is_multi else "Polygon",
            promote_to_multi=is_multi,
            crs=table.crs,
            encoding="UTF-8",
        )


def write_geopackage(labels: LabelSet, to: Destination) -> None:
    table = maps.to_table(labels, to, lon_lat=False)
    with replacing(to.path) as scratch:
        _write(table, labels.heading, to.path, scratch, "GPKG")
        for ending in ("-wal", "-shm"):  # SQLite would apply an older file's journal to this one
            Path(f"{to.path}{ending}").unlink(missing_ok=True)


def _shapefile_parts(path: Path) -> list[Path]:
    return [path, *(path.with_suffix(each) for each in _SHAPEFILE_PARTS[1:])]


def write_shapefile(labels: LabelSet, to: Destination) -> None:
    """The .shp file goes first and comes last, so that old and new parts are never read together."""
    if to.path.suffix.lower() != ".shp":
        raise OdtkError(f"{to.path}: a Shapefile's name must end in .shp")
    table = maps.to_table(labels, to, lon_lat=False)
    for text in {each for values in table.columns.values() if values.dtype == object for each in values if each}:
        if len(text.encode()) > _MAX_SHAPEFILE_TEXT:
            raise OdtkError(f"{to.path}: {text[:40]!r}... is too long for a Shapefile; write .gpkg")
    parts = _shapefile_parts(to.path.resolve() if to.path.is_symlink() else to.path)
    with writing(to.path):
        parts[0].parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".part", ".", parts[0].parent) as folder:
            scratch = Path(folder, "objects.shp")
            _write(table, labels.heading, to.path, scratch, "ESRI Shapefile")
            for part in parts:
                part.unlink(missing_ok=True)
            for part in reversed(parts):
                if (new := scratch.with_suffix(part.suffix.lower())).exists():
                    new.replace(part)


def is_own_result(path: Path) -> bool:
    if path.suffix.lower() in _SHAPEFILE_PARTS[1:]:
        return path.with_suffix(".shp").is_file()  # and that file decides
    features = _layer(path).features
    with _gdal(path, "cannot be read") as pyogrio:
        if len(pyogrio.list_layers(path.absolute())) > 1 or _MARK not in pyogrio.read_info(path.absolute())["fields"]:
            return False
    return all(each.properties.get("score") is not None for each in features)


GEOPACKAGE = Format(
    "geopackage",
    "GeoPackage",
    (".gpkg",),
    lambda file: file.start.startswith(_GEOPACKAGE_START),
    read,
    write=write_geopackage,
    output_suffixes=(".gpkg",),
    aliases=("gpkg",),
    keeps=("scores", "ignore", "crowd", "heading"),
    is_own_result=is_own_result,
    georeferenced=True,
)
SHAPEFILE = replace(
    GEOPACKAGE,
    name="shapefile",
    title="Shapefile",
    suffixes=(".shp",),
    recognise=lambda file: file.suffix == ".shp" and file.start.startswith(_SHAPEFILE_START),
    write=write_shapefile,
    output_suffixes=(".shp",),
    aliases=("shp",),
    replaces=_shapefile_parts,
)
