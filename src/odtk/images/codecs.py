"""Decoding and encoding. OpenCV does the work, except for TIFF, whose bands it would drop or blend."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from odtk._utils.atomic import PathLike, replacing
from odtk.errors import OdtkError

MAX_PIXELS = 2**30  # OpenCV's own limit: 32,768 pixels square
MAX_BYTES = 2**32  # of decoded pixels

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG = b"\x89PNG"
_ORIENTATION = 274  # the tag's number in both EXIF and TIFF


class _Header(NamedTuple):
    width: int
    height: int
    orientation: int
    colour_jpeg: bool = False  # its decoder can write RGB at once, which saves a pass over the pixels


def read_image(path: PathLike) -> np.ndarray:
    """Read a file as (H, W, C), with C = 1 for grey. A PNG loses its alpha; a TIFF keeps every band."""
    with _reading(path), Path(path).open("rb") as file:
        return _decode(file)


def decode_image(data: bytes, name: PathLike = "image") -> np.ndarray:
    """As `read_image`, from a file's bytes. `name` stands for them in messages."""
    with _reading(name):
        return _decode(io.BytesIO(data))


def image_size(path: PathLike) -> tuple[int, int]:
    """The width and height that `read_image` would give, from the header alone."""
    with _reading(path), Path(path).open("rb") as file:
        width, height, orientation, _ = _tiff_header(file) if _signature(file) in _TIFF else _header(file)
    return (height, width) if 5 <= orientation <= 8 else (width, height)


def write_image(path: PathLike, rgb: np.ndarray) -> None:
    """Save an RGB or grey array in the format that the suffix names."""
    import cv2

    try:
        done, data = cv2.imencode(Path(path).suffix, rgb[..., ::-1] if rgb.ndim == 3 else rgb)
    except cv2.error:
        done = False
    if not done:
        raise OdtkError(f"{path}: pixels of shape {rgb.shape} cannot be saved under this suffix; try .png")
    with replacing(path) as scratch:
        scratch.write_bytes(data.tobytes())


@contextmanager
def _reading(name: PathLike) -> Iterator[None]:
    try:
        yield
    except OdtkError as error:
        raise OdtkError(f"{name}: {error}") from None
    except Exception as error:  # decoders raise errors of every kind on damaged files
        reason = getattr(error, "strerror", None) or f"not an image, or a damaged one ({str(error).strip()})"
        raise OdtkError(f"{name}: {reason}") from error


def _signature(file: BinaryIO) -> bytes:
    start = file.read(4)
    file.seek(0)
    if not start:
        raise OdtkError("the file is empty")
    return start


def _check_size(width: int, height: int, size: int = 0) -> None:
    if width * height > MAX_PIXELS or size > MAX_BYTES:
        raise OdtkError(
            f"{width} x {height} pixels is past the limit for an image read whole "
            f"({MAX_PIXELS:,} pixels and {MAX_BYTES >> 30} GB)"
        )


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Undo an EXIF orientation, from 1 to 8."""
    if 5 <= orientation <= 8:
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::rows, ::columns])


def _header(file: BinaryIO) -> _Header:
    start = file.read(16)
    if start.startswith(b"\xff\xd8"):
        return _jpeg_header(file)
    from PIL import Image

    Image.preinit()
    file.seek(0)
    # `Image.open` comes last, because it refuses scenes of ordinary aerial sizes.
    known = (opener for opener, accepts in list(Image.OPEN.values()) if accepts and accepts(start) is True)
    try:
        opener = next(known, None)
        image = opener(file, "") if opener else Image.open(file)
    except Image.UnidentifiedImageError:
        raise OdtkError("not an image in any known format") from None
    return _Header(*image.size, _orientation(image.info.get("exif", b"")))


def _jpeg_header(file: BinaryIO) -> _Header:
    """Walks the segments up to the frame's, several times as fast as Pillow, which parses them all."""
    file.seek(2)
    exif = b""
    while byte := file.read(1):
        if byte != b"\xff":  # decoders step over stray bytes
            continue
        while (marker := file.read(1)) == b"\xff":
            pass
        body = file.read(max(0, int.from_bytes(file.read(2)) - 2))
        if marker == b"\xe1" and body.startswith(b"Exif\0\0"):
            exif = exif or body
        elif b"\xc0" <= marker <= b"\xcf" and marker not in b"\xc4\xc8\xcc" and len(body) >= 5:
            size = int.from_bytes(body[3:5]), int.from_bytes(body[1:3])
            return _Header(*size, _orientation(exif), colour_jpeg=body[5:6] == b"\x03")
    raise OdtkError("the image is cut off or damaged")


def _orientation(data: bytes) -> int:
    if not data:
        return 1
    from PIL import Image

    exif = Image.Exif()
    with warnings.catch_warnings(action="ignore"):
        try:
            exif.load(data)
            return int(exif.get(_ORIENTATION, 1))
        except Exception:  # damaged EXIF data does not spoil the pixels
            return 1


def _decode(file: BinaryIO) -> np.ndarray:
    signature = _signature(file)
    if signature in _TIFF:
        return _decode_tiff(file)
    import cv2

    data = file.read()
    width, height, orientation, colour_jpeg = _header(io.BytesIO(data))
    _check_size(width, height)
    flags = cv2.IMREAD_COLOR_RGB if colour_jpeg else cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
    flags |= cv2.IMREAD_IGNORE_ORIENTATION
    # Caught here because the decoders would print complaints of their own.
    cut_off = (
        data.rfind(b"IEND") < 0
        if signature == _PNG
        else data[:2] == b"BM" and int.from_bytes(data[2:6], "little") > len(data) + 4
    )
    pixels = None if cut_off else cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise OdtkError("the image is cut off or damaged")
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif signature == _PNG and data[25] == 4:  # grey with alpha, which OpenCV widens to three channels
        pixels = pixels[..., :1]
    elif not colour_jpeg:
        cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=pixels)
    return _upright(pixels, orientation)


def _tiff_header(file: BinaryIO) -> _Header:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        return _Header(page.imagewidth, page.imagelength, int(page.tags.valueof(_ORIENTATION, 1)))


def _decode_tiff(file: BinaryIO) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        _check_size(page.imagewidth, page.imagelength, series.nbytes)
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > tiff.filehandle.size:
            raise OdtkError("the image is cut off")
        pixels = series.asarray(squeeze=False)
        axes = series.get_axes(squeeze=False)
        pixels = np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (0, 1))
        pixels = pixels.reshape(*pixels.shape[:2], -1)  # bands may be samples, planes or pages
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
            palette = page.colormap.T >> 8 if page.colormap.max() > 255 else page.colormap.T
            pixels = palette.astype(np.uint8)[pixels[..., 0]]
        elif page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "ub":
            pixels = ~pixels
        elif page.photometric == tifffile.PHOTOMETRIC.SEPARATED and pixels.shape[2] == 4 and pixels.dtype == np.uint8:
            pixels = (~pixels[..., :3] * (~pixels[..., 3:] / 255)).round().astype(np.uint8)  # CMYK
        if pixels.dtype == bool:
            pixels = pixels * np.uint8(255)
        return _upright(pixels, int(page.tags.valueof(_ORIENTATION, 1)))
