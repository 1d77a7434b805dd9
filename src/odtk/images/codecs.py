"""Decoding and encoding whole images. OpenCV does most of it, but not TIFF, whose bands it would drop or mix."""

import io
import os
import zlib
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np

from odtk._utils.atomic import PathLike, replacing
from odtk.errors import OdtkError
from odtk.images.errors import UnreadableImage, check_fits_in_memory, decoding
from odtk.images.orientation import AS_STORED, apply_orientation, exif_orientation, oriented_size
from odtk.images.raster import TIFF_SIGNATURES, Raster
from odtk.spec import Size

Image = PathLike | np.ndarray

_PNG_SIGNATURE = b"\x89PNG"
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
_COMMENT_WITHIN_BYTES = 4096
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_DECODED_BY_PILLOW = ("AVIF", "GIF", "HEIF")


class Header(NamedTuple):
    """What the start of an image file says, for every format but TIFF."""

    stored_size: Size
    orientation: int = AS_STORED
    # "opencv-rgb" is for colour JPEG, whose decoder can write RGB at once. That saves a pass over the pixels.
    decoder: Literal["opencv", "opencv-rgb", "pillow"] = "opencv"
    has_alpha: bool = False
    is_grey: bool = False

    @property
    def size(self) -> Size:
        return oriented_size(self.stored_size, self.orientation)


def read_image(path: PathLike) -> np.ndarray:
    """Read a file as (H, W, C), with C = 1 for grey. A TIFF keeps every band; other formats lose their alpha."""
    with open_file(path) as file:
        return _decode(file, path)


def decode_image(data: bytes, name: PathLike = "image") -> np.ndarray:
    """As `read_image`, from a file's bytes. `name` stands for them in messages."""
    return _decode(io.BytesIO(data), name)


def image_size(image: Image) -> Size:
    """The size of an array, or of what `read_image` would give for a file, from its header alone."""
    if isinstance(image, np.ndarray):
        if image.ndim not in (2, 3) or not image.size:
            raise UnreadableImage(f"the array: expected pixels of shape (height, width, bands), not {image.shape}")
        return Size.of(image)
    with open_file(image) as file:
        return Raster(file, image).size if is_tiff(file, image) else read_header(file, image).size


def check_labelled_size(path: PathLike, labelled: Size, source: object) -> None:
    """Refuse an image whose size is not the one that the label file `source` gives it."""
    if (size := image_size(path)) == labelled:
        return
    message = (
        f"{path}: is {size.width} x {size.height}, but {source} says {labelled.width} x {labelled.height}, "
        "so its boxes would be in the wrong places"
    )
    if size == labelled[::-1]:
        message += (
            ". odtk applies a photo's EXIF orientation, as image viewers do. If the labels were made without it, "
            "remove the tag (exiftool -Orientation= FILE); if with a tag that the file has since lost, rotate the image"
        )
    raise OdtkError(message)


def encode_image(pixels: np.ndarray, name: PathLike, comment: str = "") -> bytes:
    """An RGB or grey array in the format that the suffix of `name` stands for. A TIFF may have any bands and depth.

    A JPEG, PNG or TIFF can hold a short ASCII `comment`, which `has_comment` finds again.
    """
    if (suffix := Path(name).suffix.lower()) in (".tif", ".tiff"):
        import tifffile

        pixels, buffer = np.atleast_3d(pixels), io.BytesIO()
        photometric = "rgb" if pixels.shape[2] == 3 else "minisblack"
        layout = "contig" if pixels.shape[2] > 1 else None
        tifffile.imwrite(
            buffer, pixels, photometric=photometric, planarconfig=layout, description=comment or None, metadata=None
        )
        return buffer.getvalue()
    import cv2

    try:
        done, data = cv2.imencode(suffix if suffix.isascii() else "", np.atleast_3d(pixels)[..., ::-1])
    except cv2.error:
        done = False
    if not done:
        raise OdtkError(f"{name}: pixels of shape {pixels.shape} cannot be saved under this suffix; try .png")
    return _with_comment(data.tobytes(), comment.encode()) if comment else data.tobytes()


def _with_comment(data: bytes, comment: bytes) -> bytes:
    """Insert a comment after the first chunk of a PNG or the first segment of a JPEG, which have to stay first."""
    if data.startswith(_PNG_SIGNATURE):
        text, at = b"Comment\0" + comment, _PNG_HEADER_BYTES
        return data[:at] + len(text).to_bytes(4) + b"tEXt" + text + zlib.crc32(b"tEXt" + text).to_bytes(4) + data[at:]
    at = 4 + int.from_bytes(data[4:6])
    return data[:at] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment + data[at:]


def has_comment(path: Path, comment: str) -> bool:
    """Whether `encode_image` made a file with this comment. False for anything that is not a readable file."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return comment.encode() in file.read(_COMMENT_WITHIN_BYTES)
    except OSError:
        return False


def write_image(path: PathLike, rgb: np.ndarray, comment: str = "") -> None:
    """Save an RGB or grey array in the format that the suffix names."""
    data = encode_image(rgb, path, comment)
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def open_file(path: PathLike) -> BinaryIO:
    if not isinstance(path, str | os.PathLike):
        raise OdtkError(f"an image must be a path or a NumPy array, not {type(path).__name__}")
    with decoding(path):
        return Path(path).open("rb")


def is_tiff(file: BinaryIO, name: object) -> bool:
    with decoding(name):
        signature = file.read(4)
        file.seek(0)
    if not signature:
        raise UnreadableImage(f"{name}: the file is empty")
    return signature in TIFF_SIGNATURES


def read_header(file: BinaryIO, name: object) -> Header:
    with decoding(name):
        if file.read(2) == b"\xff\xd8":
            return _jpeg_header(file, name)
        image = _open_with_pillow(file, name)
    return Header(
        Size(*image.size),
        exif_orientation(image.info.get("exif", b"")),
        "pillow" if image.format in _DECODED_BY_PILLOW else "opencv",
        image.has_transparency_data,
        image.mode in ("L", "LA"),
    )


def _open_with_pillow(file: BinaryIO, name: object) -> Any:
    from PIL import Image

    Image.preinit()
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    if start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and b"avif" not in start:
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise UnreadableImage(f"{name}: to read HEIC images, run in odtk's folder: pip install '.[heic]'") from None
        return HeifImageFile(file)
    # `Image.open` comes last, because it refuses scenes of ordinary aerial sizes.
    openers = (opener for opener, accepts in list(Image.OPEN.values()) if accepts and accepts(start[:16]) is True)
    try:
        opener = next(openers, None)
        return opener(file, "") if opener else Image.open(file)
    except Image.UnidentifiedImageError:
        raise UnreadableImage(f"{name}: not an image in any known format") from None


def _jpeg_header(file: BinaryIO, name: object) -> Header:
    """Walk the segments up to the frame header. This is several times as fast as Pillow, which parses them all."""
    exif = b""
    while byte := file.read(1):
        if byte != b"\xff":  # decoders step over stray bytes
            continue
        while (marker := file.read(1)) == b"\xff":
            pass
        body = file.read(max(0, int.from_bytes(file.read(2)) - 2))
        is_frame_header = b"\xc0" <= marker <= b"\xcf" and marker not in b"\xc4\xc8\xcc"
        if marker == b"\xe1" and body.startswith(b"Exif\0\0"):
            exif = exif or body
        elif is_frame_header and len(body) >= 6:
            size = Size(int.from_bytes(body[3:5]), int.from_bytes(body[1:3]))
            if not size.area:
                break
            return Header(size, exif_orientation(exif), "opencv-rgb" if body[5] == 3 else "opencv")
    raise UnreadableImage(f"{name}: the image is cut off or damaged")


def _decode(file: BinaryIO, name: object) -> np.ndarray:
    if is_tiff(file, name):
        with closing(Raster(file, name)) as raster:
            return raster.read()
    return decode_with_alpha(file, read_header(file, name), name)[0]


def decode_with_alpha(file: BinaryIO, header: Header, name: object) -> tuple[np.ndarray, np.ndarray | None]:
    """The (H, W, C) pixels of any format but TIFF, and their (H, W) alpha if there is one."""
    check_fits_in_memory(name, *header.stored_size)
    if header.decoder == "pillow":
        with decoding(name):
            pixels = np.array(_open_with_pillow(file, name).convert("RGBA" if header.has_alpha else "RGB"))
    else:
        pixels = _decode_with_opencv(file, header, name)
    pixels = apply_orientation(pixels, header.orientation)
    alpha = pixels[..., -1] if pixels.shape[2] in (2, 4) else None
    bands = 1 if header.is_grey or pixels.shape[2] < 3 else 3
    return np.ascontiguousarray(pixels[..., :bands]), alpha


def _decode_with_opencv(file: BinaryIO, header: Header, name: object) -> np.ndarray:
    import cv2

    with decoding(name):
        file.seek(0)
        data = file.read()
    if header.has_alpha:
        flags = cv2.IMREAD_UNCHANGED  # which also leaves the orientation alone
    elif header.decoder == "opencv-rgb":
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    else:
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        pixels = None if _is_cut_off(data) else cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        raise UnreadableImage(f"{name}: cannot be decoded, and may be damaged ({error.err})") from error
    if pixels is None:
        raise UnreadableImage(f"{name}: the image is cut off or damaged")
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] >= 3 and header.decoder != "opencv-rgb":
        cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, dst=pixels)
    return pixels


def _is_cut_off(data: bytes) -> bool:
    """Whether a PNG or BMP ends early. Their decoders would print complaints of their own."""
    if data.startswith(_PNG_SIGNATURE):
        return data.rfind(b"IEND") < 0
    return data.startswith(b"BM") and int.from_bytes(data[2:6], "little") > len(data) + 4
