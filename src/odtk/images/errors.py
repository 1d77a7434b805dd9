"""Telling a fault in an image file from a bug in the code that reads it."""

from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb

from odtk.errors import OdtkError

MAX_PIXELS = 2**30  # OpenCV's own limit: 32,768 pixels square
MAX_BYTES = 2**32  # of decoded pixels


class UnreadableImage(OdtkError):
    """A fault of one image, which need not stop work on others."""


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Report a failure of the file system or of a decoder as a fault of the image called `name`.

    Decoders raise errors of every type on a damaged file, so the type says little. Where an error was raised says
    more: one from odtk's own code, such as a call to a method that a library has dropped, is a bug and passes through.
    """
    try:
        yield
    except (OdtkError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableImage(f"{name}: {error.strerror}") from error
        *_, (innermost, _) = walk_tb(error.__traceback__)
        raised_by = innermost.f_globals.get("__name__", "").partition(".")[0]
        if raised_by == "odtk":
            raise
        reason = str(error).strip() or type(error).__name__
        raise UnreadableImage(f"{name}: cannot be decoded, and may be cut off or damaged ({reason})") from error


def check_fits_in_memory(name: object, width: int, height: int, nbytes: int = 0) -> None:
    if width * height > MAX_PIXELS or nbytes > MAX_BYTES:
        raise UnreadableImage(
            f"{name}: {width} x {height} pixels is past the limit for an image read whole "
            f"({MAX_PIXELS:,} pixels and {MAX_BYTES >> 30} GB); save it as a tiled TIFF"
        )
