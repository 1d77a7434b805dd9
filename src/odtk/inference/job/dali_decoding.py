"""`--with-dali`: decoding a job's images with NVIDIA DALI."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from odtk.errors import OdtkError
from odtk.images import Image, UnreadableImage
from odtk.images.codecs import open_file, read_header
from odtk.spec import InputSpec

_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp")
_READ_AHEAD = 16  # files. DALI may fail on one of these while it is asked for an earlier one


def decode_with_dali(paths: Sequence[Path], spec: InputSpec, device: str | None) -> Iterator[Image]:
    """Each image's pixels, or else its path, for the detector to read: DALI has no notion of nodata or of maps."""
    from odtk.data.dali import check_dali

    check_dali(spec)
    is_plain = [_is_plain_photo(path) for path in paths]
    decoded = _decoded([path for path, plain in zip(paths, is_plain, strict=True) if plain], device)
    for path, plain in zip(paths, is_plain, strict=True):
        yield next(decoded) if plain else path


def _is_plain_photo(path: Path) -> bool:
    if path.suffix.lower() not in _SUFFIXES or Path(f"{path}.aux.xml").exists():
        return False
    try:
        with open_file(path) as file:
            return not read_header(file, path).has_alpha
    except UnreadableImage:
        return False


def _decoded(paths: Sequence[Path], device: str | None) -> Iterator[Image]:
    """A damaged file stops DALI. Its path is given instead, so that the detector reports it, and DALI starts again."""
    from odtk._utils.device import parse_device
    from odtk.data.dali import dali_images

    done = 0
    while done < len(paths):
        try:
            for pixels in dali_images(paths[done:], parse_device(device)):
                yield pixels
                done += 1
        except OdtkError as error:
            if not str(error).startswith(tuple(map(str, paths[done : done + _READ_AHEAD]))):
                raise
            yield paths[done]
            done += 1
