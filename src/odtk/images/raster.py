"""Reading a TIFF a window at a time, through rasterio, so that its size does not matter."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError, require

_CACHE_BYTES = 256 << 20  # GDAL otherwise keeps decoded blocks in up to 5% of the machine's memory
_TIFF_SUFFIXES = (".tif", ".tiff")


def is_tiff(path: PathLike) -> bool:
    return str(path).lower().endswith(_TIFF_SUFFIXES)


def reads_in_windows(path: PathLike) -> bool:
    """Whether `Raster` can be had, and would give the pixels that `read_image` gives."""
    if not is_tiff(path) or find_spec("rasterio") is None:
        return False
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            plain = page.photometric not in (tifffile.PHOTOMETRIC.PALETTE, tifffile.PHOTOMETRIC.MINISWHITE)
            one_page = tiff.series[0].size == page.size
            return plain and one_page and page.bitspersample > 1 and page.tags.valueof("Orientation", 1) == 1
    except Exception:  # `read_image` says what is wrong with it
        return False


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    rasterio = require("rasterio", "geo")
    try:
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES):
            yield
    except rasterio.errors.RasterioError as error:
        raise OdtkError(f"{path}: the image is cut off or damaged ({error.__cause__ or error})") from error


def open_dataset(path: PathLike) -> Any:
    """rasterio's dataset for a local image. Naming the driver keeps a disguised VRT from reading other files."""
    rasterio = require("rasterio", "geo")
    drivers = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".jp2": "JP2OpenJPEG", ".bmp": "BMP", ".webp": "WEBP"}
    with _reading(path), warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(Path(path).absolute(), driver=drivers.get(Path(path).suffix.lower(), "GTiff"))


class Raster:
    """An open TIFF. An alpha band beyond the `bands` wanted only marks where there is data."""

    def __init__(self, path: PathLike, bands: int | None) -> None:
        self.path, self.dataset, self.lock = path, open_dataset(path), threading.Lock()
        kinds = [each.name for each in self.dataset.colorinterp]
        self.bands = [band for band, kind in enumerate(kinds, 1) if kind != "alpha" or len(kinds) == bands]
        self.masked = all(flags[0].name != "all_valid" for flags in self.dataset.mask_flag_enums[: len(self.bands)])
        self.masked |= len(self.bands) < len(kinds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.dataset.close()

    def read(self, left: int, top: int, width: int, height: int) -> np.ndarray | None:
        """The part of a window that is inside the image, as (H, W, C), or None if it is all nodata."""
        dataset = self.dataset
        width, height = min(width, dataset.width - left), min(height, dataset.height - top)
        window, nodata = ((top, top + height), (left, left + width)), dataset.nodata
        pixels = np.empty((height, width, len(self.bands)), dataset.dtypes[0])
        with self.lock, _reading(self.path):  # GDAL's datasets serve one thread at a time
            if self.masked and nodata is None and not dataset.read_masks(1, window=window).any():
                return None
            dataset.read(self.bands, window=window, out=pixels.transpose(2, 0, 1))
        if pixels.dtype.kind == "f":
            if nodata is not None:
                pixels[pixels == nodata] = np.nan  # such as -9999, which must not reach a network
            return None if np.isnan(pixels[0, 0]).all() and np.isnan(pixels).all() else pixels
        if nodata is not None and (pixels[0] == nodata).all() and (pixels == nodata).all():
            return None
        if nodata and pixels.itemsize > 1:  # in 8 bits, a real pixel may well have that value
            pixels[pixels == nodata] = 0
        return pixels
