"""Where an image's pixels lie on the Earth. Everything here is in float64."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError, require
from odtk.images.raster import open_dataset

LON_LAT = "EPSG:4326"  # rasterio always puts longitude first
_RADIUS, _FLATTENING = 6378137.0, 1 / 298.257223563  # WGS 84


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
        own = require("rasterio.transform", "geo").xy(self.placement, y, x, offset="ul")
        return _reprojected(np.stack(own, -1), self.crs, crs, self.path).reshape(points.shape)

    def to_pixels(self, points: np.ndarray, crs: Any = LON_LAT) -> np.ndarray:
        """The reverse of `to_map`."""
        x, y = _reprojected(points.reshape(-1, 2), crs, self.crs, self.path).T
        rows, columns = require("rasterio.transform", "geo").rowcol(self.placement, x, y, op=np.positive)
        return np.stack([columns, rows], -1).reshape(points.shape)


def read_grid(path: PathLike) -> Grid | None:
    """None for an image that does not say both where it is and in which coordinate system."""
    with open_dataset(path) as dataset:
        if dataset.crs and not dataset.transform.is_identity:
            placement, crs = dataset.transform, dataset.crs
        else:
            placement, crs = dataset.gcps
        on_earth = crs and (crs.is_geographic or crs.is_projected)
        return Grid(path, dataset.width, dataset.height, crs, placement) if on_earth else None


def _reprojected(points: np.ndarray, source: Any, target: Any, name: PathLike) -> np.ndarray:
    transform = require("rasterio.warp", "geo").transform
    try:
        moved = np.stack(transform(source, target, *points.T.tolist()), -1)
    except Exception as error:  # GDAL's errors have no public base class
        raise OdtkError(f"{name}: cannot convert from {source} to {target}: {error}") from error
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
