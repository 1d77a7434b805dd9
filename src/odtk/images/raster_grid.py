"""Where an image's pixels lie on the Earth. Everything here is in float64."""

import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote_to_bytes

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError, require
from odtk.images.codecs import Image, is_tiff, open_file
from odtk.images.errors import UnreadableImage
from odtk.images.names import portable_name
from odtk.images.raster import Raster
from odtk.spec import Size

LON_LAT = "EPSG:4326"  # rasterio always puts longitude first
_RADIUS, _FLATTENING = 6378137.0, 1 / 298.257223563  # WGS 84
_GDAL_DRIVERS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".jp2": "JP2OpenJPEG", ".bmp": "BMP", ".webp": "WEBP"}
_DRIVERLESS_SUFFIXES = (".avif", ".heic", ".heif", ".gif", ".pgm", ".ppm", ".jfif")

# Values of GeoTIFF keys.
_PROJECTED, _GEOGRAPHIC = 1, 2
_WEB_MERCATOR = (3857, 3785)
_MERCATOR_NAME = re.compile("(web|pseudo|world|google.maps.global).mercator", re.IGNORECASE)
_METRES_PER_UNIT = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}  # the metre, the foot and the US survey foot


@dataclass(frozen=True)
class Grid:
    path: PathLike
    width: int
    height: int
    crs: Any
    placement: Any  # an affine map, or else ground control points

    def to_map(self, points: np.ndarray, crs: Any = LON_LAT) -> np.ndarray:
        """(..., 2) pixel coordinates to those of `crs`."""
        if not points.size:
            return points
        x, y = points.reshape(-1, 2).astype(np.float64).T
        with _using_gdal(self.path, "its ground control points do not place it on the map"):
            own = require("rasterio.transform", "geo").xy(self.placement, y, x, offset="ul")
        return _reprojected(np.stack(own, -1), self.crs, crs, self.path).reshape(points.shape)

    def to_pixels(self, points: np.ndarray, crs: Any = LON_LAT) -> np.ndarray:
        """The reverse of `to_map`."""
        x, y = _reprojected(points.reshape(-1, 2), crs, self.crs, self.path).T
        with _using_gdal(self.path, "its ground control points do not place it on the map"):
            rows, columns = require("rasterio.transform", "geo").rowcol(self.placement, x, y, op=np.positive)
        return np.stack([columns, rows], -1).reshape(points.shape)


def read_grid(path: PathLike) -> Grid | None:
    """None for an image that does not say both where it is and in which coordinate system."""
    rasterio, suffix = require("rasterio", "geo"), Path(path).suffix.lower()
    if suffix in _DRIVERLESS_SUFFIXES:
        return None
    name, opener = str(Path(path).absolute()), None
    if portable_name(name) != name:  # GDAL takes only UTF-8 names, so Python opens the image and the files beside it
        name, opener = quote(os.fsencode(name)), _open_quoted
    try:
        with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
            # Naming the driver keeps a disguised VRT from reading other files.
            dataset = rasterio.open(name, driver=_GDAL_DRIVERS.get(suffix, "GTiff"), opener=opener)
    except rasterio.errors.RasterioError as error:
        raise UnreadableImage(f"{path}: cannot be opened as a map ({error})") from error
    with dataset:
        if dataset.crs and not dataset.transform.is_identity:
            placement, crs = dataset.transform, dataset.crs
        else:
            placement, crs = dataset.gcps
        on_earth = crs and (crs.is_geographic or crs.is_projected)
        return Grid(path, dataset.width, dataset.height, crs, placement) if on_earth else None


def _open_quoted(name: str, mode: str = "rb") -> BinaryIO:
    return Path(os.fsdecode(unquote_to_bytes(name))).open("rb")


def ground_resolution(image: Image) -> float | None:
    """Metres on the ground for one pixel in the middle of a georeferenced image, and None for any other image.

    Where pixels are not square on the ground, as in longitude and latitude, it is the side of a square of their area.
    """
    if isinstance(image, np.ndarray):
        return None
    suffix = os.path.splitext(image)[1].lower()  # noqa: PTH122 (this runs for every photo, and Path is slow)
    if suffix in (".tif", ".tiff"):
        with open_file(image) as file:
            raster = Raster(file, image) if is_tiff(file, image) else None
            if raster is not None and (resolution := _resolution_from_geo_keys(raster.geo_keys, raster.size)):
                return resolution
            may_be_georeferenced = raster is not None and bool(raster.geo_keys)
    else:
        may_be_georeferenced = suffix == ".jp2"
    # Other formats keep their coordinate system in a file beside them.
    if not (may_be_georeferenced or os.path.exists(f"{image}.aux.xml")) or find_spec("rasterio") is None:  # noqa: PTH110
        return None
    try:
        if (grid := read_grid(image)) is None:
            return None
        return _side_on_the_ground(grid.to_map(_middle_pixel(Size(grid.width, grid.height))))
    except OdtkError:  # georeferencing that leads nowhere does not spoil the pixels
        return None


def _resolution_from_geo_keys(keys: dict[str, Any], size: Size) -> float | None:
    """The answer for the usual GeoTIFFs, which needs no rasterio, or None if it takes a library of projections."""
    if "ModelTransformation" in keys:
        affine = np.reshape(keys["ModelTransformation"], (4, 4))[:2, [0, 1, 3]]
    elif "ModelPixelScale" in keys and np.size(keys.get("ModelTiepoint", ())) == 6:
        (step_x, step_y, *_), (column, row, _, x, y, _) = keys["ModelPixelScale"], np.ravel(keys["ModelTiepoint"])
        affine = np.array([[step_x, 0, x - column * step_x], [0, -step_y, y + row * step_y]])
    else:
        return None
    corners = _middle_pixel(size) @ affine[:, :2].T + affine[:, 2]
    model, code = keys.get("GTModelTypeGeoKey"), keys.get("ProjectedCSTypeGeoKey")
    if model == _GEOGRAPHIC:
        return _side_on_the_ground(corners)
    lacks_rasterio = find_spec("rasterio") is None
    is_mercator = _MERCATOR_NAME.search(f"{keys.get('GTCitationGeoKey')} {keys.get('PCSCitationGeoKey')}")
    if model == _PROJECTED and (code in _WEB_MERCATOR or (is_mercator and lacks_rasterio)):
        east, north = corners.T / _RADIUS
        return _side_on_the_ground(np.degrees([east, np.arctan(np.sinh(north))]).T)
    unit = _METRES_PER_UNIT.get(keys.get("ProjLinearUnitsGeoKey", 0))
    if model == _PROJECTED and unit and lacks_rasterio:
        # Projections made for one region, such as UTM and national grids, are true to about 1 part in 1,000.
        return unit * math.sqrt(abs(np.linalg.det(affine[:, :2])))
    return None


def _middle_pixel(size: Size) -> np.ndarray:
    """(3, 2): a point in the middle of an image, and the points one pixel to its right and one below it."""
    return np.array([[0, 0], [1, 0], [0, 1]]) + np.divide(size, 2)


def _side_on_the_ground(lon_lat: np.ndarray) -> float | None:
    area = abs(np.linalg.det(ground_vectors(lon_lat[:1], lon_lat[1:])))
    return math.sqrt(area) if 0 < area < math.inf else None


@contextmanager
def _using_gdal(name: PathLike, failure: str) -> Iterator[None]:
    """Word GDAL's errors as faults of an image. They have no public base class, so their module tells them apart."""
    with require("rasterio", "geo").Env():  # outside one, GDAL also prints its errors
        try:
            yield
        except Exception as error:
            if not type(error).__module__.startswith("rasterio"):
                raise
            raise OdtkError(f"{name}: {failure}: {error}") from error


def _reprojected(points: np.ndarray, source: Any, target: Any, name: PathLike) -> np.ndarray:
    transform = require("rasterio.warp", "geo").transform
    with _using_gdal(name, f"cannot convert from {source} to {target}"):
        moved = np.stack(transform(source, target, *points.T.tolist()), -1)
    if not np.isfinite(moved).all():
        raise OdtkError(f"{name}: cannot convert from {source} to {target}: a point is outside their range")
    return moved


def ground_vectors(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Metres east and north (..., 2) from one longitude and latitude to another, on the ellipsoid.

    It uses the curvature half-way, which is right to 1 part in 100,000 over 5 km, up to 80 degrees of latitude.
    """
    latitude = np.radians(start[..., 1] + end[..., 1]) / 2
    step = np.radians(end - start)
    step[..., 0] -= np.round(step[..., 0] / (2 * np.pi)) * 2 * np.pi
    eccentricity = _FLATTENING * (2 - _FLATTENING)  # squared
    bend = 1 - eccentricity * np.sin(latitude) ** 2
    across = _RADIUS / np.sqrt(bend)
    return step * np.stack([across * np.cos(latitude), across * (1 - eccentricity) / bend], -1)
