"""One reader for every kind of image: it gives any window, at full size or shrunk, with nodata as padding."""

import io
import math
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import reduce
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np

from odtk.images.codecs import Image, decode_with_alpha, image_size, is_tiff, open_file, read_header
from odtk.images.errors import check_fits_in_memory
from odtk.images.preprocess import check_pixels, rescale, to_supported_dtype
from odtk.images.raster import Raster
from odtk.spec import InputSpec, Size

_STRIP_PIXELS = 1 << 24  # the most that is held at full size while a window is shrunk
_REMEMBERED_WINDOWS = 1024
_LOOKUP_SIDE = 512  # of the windows that `has_data` reads for itself

# In 8 bits, real pixels often have the nodata value: a white roof, a radar echo, calm sea. So it counts only in areas
# that are at least this thick or run along the image's edge, and in the first few pixels of those areas' thin tips.
_NODATA_THICKNESS = 15
_NODATA_TIP_LENGTH = 8
_NODATA_MARGIN = _NODATA_THICKNESS + _NODATA_TIP_LENGTH  # how far beyond a window that rule has to see


class Window(NamedTuple):
    """A rectangle of whole pixels."""

    left: int
    top: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """Its rows and columns."""
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def clipped(self, size: Size, margin: int = 0) -> "Window":
        """The part that lies in an image of this size, after growing by `margin` on every side."""
        left, top = max(self.left - margin, 0), max(self.top - margin, 0)
        right = min(self.left + self.width + margin, size.width)
        bottom = min(self.top + self.height + margin, size.height)
        return Window(left, top, max(right - left, 0), max(bottom - top, 0))


class _Source(Protocol):
    size: Size
    may_have_nodata: bool

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """(H, W, C) pixels, which must not be changed, and an (H, W) mask of nodata if there can be any."""


class _Array:
    def __init__(self, pixels: np.ndarray) -> None:
        self.size, self._pixels = image_size(pixels), np.atleast_3d(pixels)
        self.may_have_nodata = pixels.dtype.kind == "f"

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        return self._pixels[window.slices], None


class _EncodedFile:
    """A JPEG, PNG or the like, which is decoded whole when it is first read."""

    def __init__(self, file: BinaryIO, name: object) -> None:
        self._file, self._name, self._header = file, name, read_header(file, name)
        self.size, self.may_have_nodata = self._header.size, self._header.has_alpha
        self._lock = threading.Lock()
        self._decoded: tuple[np.ndarray, np.ndarray | None] | None = None

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        with self._lock:
            if self._decoded is None:
                pixels, alpha = decode_with_alpha(self._file, self._header, self._name)
                # Some renderers and screen grabbers leave alpha at 0 everywhere, and mean nothing by it.
                self._decoded = pixels, alpha == 0 if alpha is not None and alpha.any() else None
        pixels, nodata = self._decoded
        return pixels[window.slices], None if nodata is None else nodata[window.slices]


class _TiffFile:
    """A TIFF, which stays on the disk. `bands` is the number that the model takes, if there is a model."""

    def __init__(self, raster: Raster, bands: int | None) -> None:
        self.size, self._raster, self._bands = raster.size, raster, bands
        self.may_have_nodata = (
            raster.nodata is not None or raster.alpha_band is not None or raster.has_mask or raster.is_floating_point
        )

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        raster = self._raster
        pixels, masks = raster.read(*window.slices), [raster.read_mask(*window.slices)]
        if raster.alpha_band is not None and pixels.shape[2] != self._bands:
            if raster.alpha_is_opacity:
                masks.append(pixels[..., raster.alpha_band] == 0)
            if raster.alpha_is_opacity or self._bands is not None:
                pixels = np.delete(pixels, raster.alpha_band, 2)
        if raster.nodata is not None and pixels.dtype == np.uint8:
            masks.append(self._nodata_areas(window, pixels))
        elif raster.nodata is not None:
            masks.append(_in_every_band(is_nodata := pixels == raster.nodata))
            # A value such as -9999 must not reach a network, even where only one band has it.
            pixels[is_nodata] = np.nan if pixels.dtype.kind == "f" else 0
        given = [mask for mask in masks if mask is not None]
        return pixels, reduce(np.logical_or, given) if given else None

    def _nodata_areas(self, window: Window, pixels: np.ndarray) -> np.ndarray:
        """The nodata of an 8-bit image: a morphological opening of the pixels that have the nodata value."""
        import cv2

        matches = _in_every_band(pixels == self._raster.nodata)
        if not matches.any() or matches.all():
            return matches
        around, context = window.clipped(self.size, _NODATA_MARGIN), matches
        if around != window:
            context = _in_every_band(self._raster.read(*around.slices)[..., : pixels.shape[2]] == self._raster.nodata)
        side = _NODATA_THICKNESS
        context = np.pad(context, side // 2, constant_values=True)  # beyond the image's edge is nodata too
        areas = cv2.morphologyEx(context.view(np.uint8), cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
        for _ in range(_NODATA_TIP_LENGTH):
            areas = cv2.dilate(areas, np.ones((3, 3), np.uint8)) & context
        inner = window._replace(left=window.left - around.left + side // 2, top=window.top - around.top + side // 2)
        return areas[inner.slices].astype(bool)


def _in_every_band(flags: np.ndarray) -> np.ndarray:
    """`flags.all(2)`, which NumPy computes many times as slowly."""
    return reduce(np.logical_and, np.moveaxis(flags, 2, 0))


class ImageReader:
    """An open image, from `open_image`. Several threads may read from it."""

    def __init__(self, source: _Source, name: object, spec: InputSpec | None) -> None:
        self.size = source.size
        self._source, self._name, self._spec = source, name, spec
        # The nodata of the windows read so far, so that `has_data` need not decode them again. Rows are packed to bits.
        self._nodata: deque[tuple[Window, np.ndarray | None]] = deque(maxlen=_REMEMBERED_WINDOWS)

    def read(self, window: Window | None = None, shrink: int = 1) -> np.ndarray | None:
        """The part of a window that is inside the image, as (H, W, C), or None if all of it is nodata.

        Nodata has the model's padding colour. Without a model it is 0, or NaN in floating point. `shrink` averages
        the pixels down by a whole factor, a strip at a time, so that the window is never in memory at full size.
        """
        window = self._inside(window)
        if not window.width * window.height:
            return None
        return self._read_filled(window) if shrink == 1 else self._read_shrunk(window, shrink)

    def read_with_mask(self, window: Window | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """A window's (H, W, C) pixels with nothing filled in, and an (H, W) mask of its nodata if it has any."""
        window = self._inside(window)
        pixels, nodata = self._source.read(window)
        if self._spec is None and pixels.dtype.kind in "iuf":
            pixels = to_supported_dtype(pixels)
        if pixels.dtype.kind == "f":
            not_a_number = _in_every_band(np.isnan(pixels))
            nodata = not_a_number if nodata is None else nodata | not_a_number
        if nodata is not None and not nodata.any():
            nodata = None
        self._nodata.append((window, None if nodata is None else np.packbits(nodata, 1)))
        return pixels if self._spec is None else check_pixels(pixels, self._spec, self._name), nodata

    @property
    def has_met_nodata(self) -> bool:
        """Whether any window that was read lately holds nodata."""
        return any(bits is not None for _, bits in list(self._nodata))

    def has_data(self, points: np.ndarray) -> np.ndarray:
        """Which of (N, 2) points do not lie on nodata. A point beyond the image counts as the nearest pixel.

        Points in windows that have been read cost next to nothing, and can be asked about after the image is closed.
        """
        result, unknown = np.ones(len(points), bool), np.ones(len(points), bool)
        if not self._source.may_have_nodata:
            return result
        remembered = list(self._nodata)
        x, y = np.clip(np.nan_to_num(points), 0, np.subtract(self.size, 1)).astype(np.int64).T
        while unknown.any():
            if not remembered:
                first = unknown.argmax()
                left, top = (int(each[first]) // _LOOKUP_SIDE * _LOOKUP_SIDE for each in (x, y))
                self.read_with_mask(Window(left, top, _LOOKUP_SIDE, _LOOKUP_SIDE))
                remembered.append(self._nodata[-1])
            (left, top, width, height), bits = remembered.pop()
            rows = np.flatnonzero(unknown & (x >= left) & (x < left + width) & (y >= top) & (y < top + height))
            unknown[rows] = False
            if bits is not None:
                byte, bit = np.divmod(x[rows] - left, 8)
                result[rows] = bits[y[rows] - top, byte] & (0x80 >> bit) == 0
        return result

    def _inside(self, window: Window | None) -> Window:
        return Window(0, 0, *self.size) if window is None else Window(*window).clipped(self.size)

    def _fill(self, pixels: np.ndarray) -> np.ndarray | float:
        if self._spec is not None:
            return self._spec.fill[: pixels.shape[2]]
        return np.nan if pixels.dtype.kind == "f" else 0

    def _read_filled(self, window: Window) -> np.ndarray | None:
        pixels, nodata = self.read_with_mask(window)
        if nodata is None:
            return pixels
        if nodata.all():
            return None
        return np.where(nodata[..., None], self._fill(pixels), pixels)

    def _read_shrunk(self, window: Window, shrink: int) -> np.ndarray | None:
        size = Size(math.ceil(window.width / shrink), math.ceil(window.height / shrink))
        check_fits_in_memory(self._name, *size)
        strip_height, small = max(_STRIP_PIXELS // window.width // shrink, 1) * shrink, None
        for done in range(0, window.height, strip_height):
            part = window._replace(top=window.top + done, height=min(strip_height, window.height - done))
            if (strip := self._read_filled(part)) is None:
                continue
            if part.height % shrink or part.width % shrink:
                strip = np.pad(strip, ((0, -part.height % shrink), (0, -part.width % shrink), (0, 0)), "edge")
            strip = rescale(strip, 1 / shrink)
            if small is None:
                small = np.full((size.height, size.width, strip.shape[2]), self._fill(strip), strip.dtype)
            small[done // shrink : done // shrink + len(strip)] = strip
        return small


@contextmanager
def open_image(image: Image | bytes, spec: InputSpec | None = None, name: object = None) -> Iterator[ImageReader]:
    """Open a path, an array or a file's bytes. Pixels are read only when, and in a TIFF only where, they are needed.

    Given `spec`, they are checked against the model's bands and depth. `name` stands for the image in messages.
    """
    if isinstance(image, np.ndarray):
        yield ImageReader(_Array(image), name or "the array", spec)
        return
    name = name or ("the image" if isinstance(image, bytes) else image)
    with io.BytesIO(image) if isinstance(image, bytes) else open_file(image) as file:
        if not is_tiff(file, name):
            yield ImageReader(_EncodedFile(file, name), name, spec)
            return
        with closing(Raster(file, name, None if isinstance(image, bytes) else Path(image))) as raster:
            yield ImageReader(_TiffFile(raster, None if spec is None else spec.bands), name, spec)
