"""An image whose size is known, and whose pixels are read only when, and where, they are needed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from odtk._utils.atomic import PathLike
from odtk.errors import OdtkError
from odtk.images import image_size, read_image
from odtk.images.preprocess import check_pixels, rescale
from odtk.images.raster import Raster, reads_in_windows
from odtk.spec import InputSpec

_STRIP_PIXELS = 1 << 24

Image = PathLike | np.ndarray
Read = Callable[[int, int, int, int], np.ndarray | None]  # left, top, width, height -> pixels; None for all nodata


class UnreadableImage(OdtkError):
    """A fault of one image, which need not stop work on others."""


@contextmanager
def _blaming_the_image() -> Iterator[None]:
    try:
        yield
    except OdtkError as error:
        raise UnreadableImage(str(error)) from error


def size_of(image: Image) -> tuple[int, int]:
    """Width and height."""
    if isinstance(image, np.ndarray):
        if image.ndim not in (2, 3) or not image.size:
            raise UnreadableImage(f"the array: expected pixels of shape (height, width, bands), not {image.shape}")
        return image.shape[1], image.shape[0]
    if not isinstance(image, str) and not hasattr(image, "__fspath__"):
        raise OdtkError(f"an image must be a path or a NumPy array, not {type(image).__name__}")
    with _blaming_the_image():
        return image_size(image)


@contextmanager
def unchecked(image: Image, bands: int | None = None) -> Iterator[Read]:
    """Read windows of an image. A TIFF stays on the disk; anything else is decoded whole."""
    if isinstance(image, np.ndarray):
        yield windows_of(image)
    elif reads_in_windows(image):
        with Raster(image, bands) as raster:
            yield raster.read
    else:
        yield windows_of(read_image(image))


@contextmanager
def opened(image: Image, spec: InputSpec) -> Iterator[Read]:
    """Read windows of an image, checked against a model."""
    name = "the array" if isinstance(image, np.ndarray) else image
    with ExitStack() as stack:
        with _blaming_the_image():
            raw = stack.enter_context(unchecked(image, spec.bands))

        def read(left: int, top: int, width: int, height: int) -> np.ndarray | None:
            with _blaming_the_image():
                pixels = raw(left, top, width, height)
                return None if pixels is None else check_pixels(pixels, spec, name)

        yield read


def shrunk(read: Read, left: int, top: int, width: int, height: int, factor: int) -> np.ndarray | None:
    """A window averaged down by a whole factor, a strip at a time, so that it is never in memory at full size."""
    if factor == 1:
        return read(left, top, width, height)
    rows, small = max(_STRIP_PIXELS // width // factor, 1) * factor, None
    for done in range(0, height, rows):
        if (strip := read(left, top + done, width, min(rows, height - done))) is not None:
            strip = rescale(np.atleast_3d(strip), 1 / factor)
            if small is None:
                small = np.zeros((-(-height // factor), -(-width // factor), strip.shape[2]), strip.dtype)
            small[done // factor : done // factor + len(strip), : strip.shape[1]] = strip
    return small


def windows_of(pixels: np.ndarray) -> Read:
    return lambda left, top, width, height: pixels[top : top + height, left : left + width]
