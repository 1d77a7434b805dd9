"""Reading a TIFF by windows, so that its size does not matter. Only the strips or tiles under a window are decoded."""

import io
import math
import re
import threading
from functools import cached_property, lru_cache
from itertools import chain, product
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from odtk.images.errors import UnreadableImage, check_fits_in_memory, decoding
from odtk.images.orientation import AS_STORED, ORIENTATION_TAG, apply_orientation, oriented_size, valid_orientation
from odtk.spec import Size

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_CACHE_BYTES = 256 << 20  # of decoded strips or tiles, which neighbouring windows share
_GDAL_NODATA_TAG = 42113
_MIN_IS_WHITE, _PALETTE, _CMYK = 0, 3, 5  # values of the PhotometricInterpretation tag
_ALPHA_KINDS = (1, 2)  # values of the ExtraSamples tag
_ALPHA_SAMPLE_POSITIONS = (1 / 6, 3 / 6, 5 / 6)  # along each side of the image
_ALPHA_SAMPLE_SIDE = 32
_OPAQUE = (1, 255, 4095, 32767, 65535)  # full opacity, in floating point and at each depth


class _Page:
    """One page of a TIFF, as it is stored."""

    def __init__(self, page: Any, name: object, fill: float) -> None:
        self._page, self._name, self._fill = page, name, fill
        self._planes, _, self._height, self._width, self._samples = page.shaped
        self._lock = threading.Lock()
        with decoding(name):
            self._segment_height = page.tilelength if page.is_tiled else page.rowsperstrip
            self._segment_width = page.tilewidth if page.is_tiled else self._width
            expected = math.prod(page.chunked)
        tables = page.dataoffsets, page.databytecounts
        if not expected or not all(len(table) >= expected and isinstance(table[0], int) for table in tables):
            raise UnreadableImage(f"{name}: the image is cut off or damaged")
        if max(map(sum, zip(*tables, strict=False))) > page.parent.filehandle.size:
            raise UnreadableImage(f"{name}: the image is cut off")
        self._segment_bytes = self._segment_height * self._segment_width * self._samples * page.dtype.itemsize
        self._segment = lru_cache(max(_CACHE_BYTES // self._segment_bytes, self._planes))(self._decode_segment)

    def close(self) -> None:
        self._segment.cache_clear()

    def read(self, rows: slice, columns: slice) -> np.ndarray:
        """(H, W, C) pixels, for slices that lie inside the page."""
        page = self._page
        height, width, bands = rows.stop - rows.start, columns.stop - columns.start, self._planes * self._samples
        check_fits_in_memory(self._name, width, height, height * width * bands * page.dtype.itemsize)
        if (height, width) == (self._height, self._width) and all(page.dataoffsets) and all(page.databytecounts):
            with decoding(self._name):
                whole = page.asarray(squeeze=False, lock=self._lock)
            return np.moveaxis(whole[:, 0], 0, 2).reshape(height, width, bands)
        pixels = np.empty((height, width, self._planes, self._samples), page.dtype)
        if page.is_final:
            self._copy_uncompressed(rows, columns, pixels)
        else:
            self._copy_segments(rows, columns, pixels)
        return pixels.reshape(height, width, bands)

    def _copy_uncompressed(self, rows: slice, columns: slice, out: np.ndarray) -> None:
        """Read just the bytes of the window, since one uncompressed strip may hold the whole image."""
        stored = self._page.dtype.newbyteorder(self._page.parent.byteorder)
        pixel_bytes, file = self._samples * stored.itemsize, self._page.parent.filehandle
        line = np.empty(out.shape[1::2], stored)
        with self._lock, decoding(self._name):
            for plane, row in product(range(self._planes), range(rows.start, rows.stop)):
                first_pixel = (plane * self._height + row) * self._width + columns.start
                file.seek(self._page.dataoffsets[0] + first_pixel * pixel_bytes)
                if file.readinto(line.data) < line.nbytes:
                    raise UnreadableImage(f"{self._name}: the image is cut off")
                out[row - rows.start, :, plane] = line

    def _copy_segments(self, rows: slice, columns: slice, out: np.ndarray) -> None:
        height, width = self._segment_height, self._segment_width
        check_fits_in_memory(self._name, width, height, self._segment_bytes)
        down, across = math.ceil(self._height / height), math.ceil(self._width / width)
        for plane, row, column in product(
            range(self._planes),
            range(rows.start // height, math.ceil(rows.stop / height)),
            range(columns.start // width, math.ceil(columns.stop / width)),
        ):
            segment = self._segment((plane * down + row) * across + column)
            window_rows, segment_rows = _overlap(rows, row * height, height)
            window_columns, segment_columns = _overlap(columns, column * width, width)
            target = out[window_rows, window_columns, plane]
            part = self._fill if segment is None else segment[0, segment_rows, segment_columns]
            if np.shape(part) not in ((), target.shape):
                raise UnreadableImage(f"{self._name}: the image is damaged")
            target[:] = part

    def _decode_segment(self, index: int) -> np.ndarray | None:
        """A strip or tile, or None for one that a sparse file leaves out."""
        page = self._page
        if not page.dataoffsets[index] or not page.databytecounts[index]:
            return None
        with decoding(self._name):
            with self._lock:
                page.parent.filehandle.seek(page.dataoffsets[index])
                data = page.parent.filehandle.read(page.databytecounts[index])
            return page.decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]


def _overlap(window: slice, start: int, length: int) -> tuple[slice, slice]:
    """The part that a window and a segment share along one axis, counted from the start of each."""
    low, high = max(window.start, start), min(window.stop, start + length)
    return slice(low - window.start, high - window.start), slice(low - start, high - start)


def _patch(side: int, position: float) -> slice:
    start = max(int(side * position) - _ALPHA_SAMPLE_SIDE // 2, 0)
    return slice(start, min(start + _ALPHA_SAMPLE_SIDE, side))


class Raster:
    """An open TIFF, which several threads may read. Palette, CMYK and one-bit images come out as RGB or grey."""

    def __init__(self, file: BinaryIO, name: object, path: Path | None = None) -> None:
        import tifffile

        self._name, self._path = name, path
        with decoding(name):
            self._tiff: Any = tifffile.TiffFile(file)
            first = self._tiff.pages.first
            self._orientation = valid_orientation(first.tags.valueof(ORIENTATION_TAG))
        if first.dtype is None or not all(isinstance(each, int) and each > 0 for each in first.shaped):
            raise UnreadableImage(f"{name}: the header is damaged, or gives a pixel type that cannot be read")
        self._first: Any = first
        self.size = oriented_size(Size(first.imagewidth, first.imagelength), self._orientation)
        self.is_floating_point = first.dtype.kind == "f"
        self._open_pages: list[_Page] = []

    def close(self) -> None:
        for page in self._open_pages:
            page.close()

    @cached_property
    def geo_keys(self) -> dict[str, Any]:
        """The GeoTIFF keys, which are empty for an ordinary TIFF."""
        with decoding(self._name):
            return self._first.geotiff_tags or {}

    @cached_property
    def nodata(self) -> float | None:
        """The value that marks missing pixels: from GDAL's tag, or from the .aux.xml file that a GIS leaves."""
        with decoding(self._name):
            text = self._first.tags.valueof(_GDAL_NODATA_TAG)
            if self._path and (sidecar := Path(f"{self._path}.aux.xml")).is_file():
                match = re.search(r"<NoDataValue[^>]*>([^<]+)", sidecar.read_text("utf-8", "replace"))
                text = match[1] if match else text
        if self._first.photometric in (_PALETTE, _MIN_IS_WHITE, _CMYK):
            return None
        try:
            value = float(text)
        except (TypeError, ValueError):
            return None
        dtype = self._first.dtype
        if dtype.kind == "f":  # the lowest float32 is often written with too few digits, and lands out of range
            limit = float(np.finfo(dtype).max)
            return float(dtype.type(np.clip(value, -limit, limit)))
        fits = dtype.kind in "iu" and value.is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
        return int(value) if fits else None

    @cached_property
    def alpha_band(self) -> int | None:
        """The index of the band that the file marks as alpha."""
        first = self._first
        kinds = first.extrasamples if isinstance(first.extrasamples, tuple) else ()
        extra = next((index for index, kind in enumerate(kinds) if kind in _ALPHA_KINDS), None)
        if extra is None or first.photometric in (_PALETTE, _CMYK) or len(kinds) >= first.samplesperpixel:
            return None
        return first.samplesperpixel - len(kinds) + extra

    @cached_property
    def alpha_is_opacity(self) -> bool:
        """Whether the alpha band is what it claims to be. GDAL marks any fourth 8-bit band so, near-infrared too.

        Opacity is full on most of the pixels that show at all. A measurement seldom is.
        """
        width, height = self.size
        patches = [
            self.read(_patch(height, down), _patch(width, across))[..., self.alpha_band].ravel()
            for down, across in product(_ALPHA_SAMPLE_POSITIONS, repeat=2)
        ]
        strips = (
            self.read(slice(top, min(top + _ALPHA_SAMPLE_SIDE, height)))[..., self.alpha_band]
            for top in range(0, height, _ALPHA_SAMPLE_SIDE)
        )
        for alpha in chain([np.concatenate(patches)], strips):  # strips are read only while nothing has shown
            if (visible := alpha[alpha > 0]).size:
                return bool(np.isin(visible, _OPAQUE).mean() > 0.5)
        return True

    def read(self, rows: slice | None = None, columns: slice | None = None) -> np.ndarray:
        """(H, W, C) pixels with every band, for slices that lie inside the image. The default is all of it."""
        rows, columns = rows or slice(0, self.size.height), columns or slice(0, self.size.width)
        if self._page is None:
            return self._whole[rows, columns].copy()
        return self._as_rgb_or_grey(self._page.read(rows, columns))

    @property
    def has_mask(self) -> bool:
        return self._mask is not None

    def read_mask(self, rows: slice, columns: slice) -> np.ndarray | None:
        """(H, W), true where GDAL's mask, inside the file or in a .msk file beside it, says that there is no data."""
        return None if self._mask is None else self._mask.read(rows, columns)[..., 0] == 0

    def _open_page(self, page: Any, fill: float) -> _Page:
        self._open_pages.append(_Page(page, self._name, fill))
        return self._open_pages[-1]

    @cached_property
    def _page(self) -> _Page | None:
        """None if the image must be decoded whole, because it is stored rotated or has its bands on several pages."""
        with decoding(self._name):
            is_one_page = self._tiff.series[0].size == self._first.size and self._first.imagedepth == 1
        if is_one_page and self._orientation == AS_STORED:
            return self._open_page(self._first, self.nodata or 0)
        return None

    @cached_property
    def _mask(self) -> _Page | None:
        import tifffile

        if self._page is None:
            return None
        with decoding(self._name):
            masks = [page for page in map(self._tiff.pages.get, range(1, len(self._tiff.pages))) if page.is_mask]
            if self._path and (sidecar := Path(f"{self._path}.msk")).is_file():
                masks.append(tifffile.TiffFile(io.BytesIO(sidecar.read_bytes())).pages.first)
        return next((self._open_page(page, 0) for page in masks if page.shaped[2:4] == self._first.shaped[2:4]), None)

    @cached_property
    def _whole(self) -> np.ndarray:
        series = self._tiff.series[0]
        check_fits_in_memory(self._name, *self.size, series.nbytes)
        with decoding(self._name):
            pixels = series.asarray()
        planes, depth, height, width, samples = self._first.shaped
        if not pixels.size or pixels.size % (planes * depth * height * width * samples):
            raise UnreadableImage(f"{self._name}: the image is cut off or damaged")
        pixels = np.moveaxis(pixels.reshape(-1, height, width, samples), 0, 2).reshape(height, width, -1)
        return apply_orientation(self._as_rgb_or_grey(pixels), self._orientation)

    def _as_rgb_or_grey(self, pixels: np.ndarray) -> np.ndarray:
        page = self._first
        if page.photometric == _PALETTE and page.colormap is not None and pixels.dtype.kind in "ub":
            palette = page.colormap.T >> 8 if page.colormap.max() > 255 else page.colormap.T
            pixels = palette.astype(np.uint8).take(pixels[..., 0], 0, mode="clip")
        elif page.photometric == _MIN_IS_WHITE and pixels.dtype.kind in "ub":
            pixels = ~pixels
        elif page.photometric == _CMYK and pixels.shape[2] == 4 and pixels.dtype == np.uint8:
            pixels = (~pixels[..., :3] * (~pixels[..., 3:] / 255)).round().astype(np.uint8)
        return pixels * np.uint8(255) if pixels.dtype == bool else np.ascontiguousarray(pixels)
