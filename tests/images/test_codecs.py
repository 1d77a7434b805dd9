import io
import random
import struct
import sys
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from odtk.errors import OdtkError
from odtk.images import decode_image, image_size, read_image, write_image
from odtk.images.codecs import has_comment

RGB = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_exif_rotation_matches_pillow(tmp_path, suffix):
    for orientation in range(1, 9):
        path, exif = tmp_path / f"сцена {orientation}.{suffix}", Image.Exif()
        exif[274] = orientation
        Image.fromarray(RGB).save(path, exif=exif, lossless=True)
        with Image.open(path) as image:
            expected = np.asarray(ImageOps.exif_transpose(image))
        np.testing.assert_allclose(read_image(path), expected, atol=3)
        assert image_size(path) == ((24, 40) if orientation > 4 else (40, 24))


@pytest.mark.parametrize(
    ("mode", "suffix", "plain"),
    [
        *[(mode, "png", "RGB") for mode in ("RGBA", "P")],
        ("P", "gif", "RGB"),
        *[(mode, "png", "L") for mode in ("L", "LA", "1")],
        ("L", "jpg", "L"),
        ("CMYK", "jpg", "RGB"),
        ("RGB", "bmp", "RGB"),
        ("P", "tif", "RGB"),
        ("1", "tif", "L"),
        ("CMYK", "tif", "RGB"),
    ],
)
def test_modes_match_pillow(tmp_path, mode, suffix, plain):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(RGB).convert(mode).save(path)
    with Image.open(path) as image:
        expected = np.atleast_3d(image.convert(plain))
    pixels = read_image(path)
    assert (pixels.shape, pixels.dtype) == (expected.shape, np.uint8)
    np.testing.assert_allclose(pixels, expected, atol=3)
    np.testing.assert_array_equal(decode_image(path.read_bytes(), "a"), pixels)


@pytest.mark.parametrize("bands", [1, 2, 4, 8])
@pytest.mark.parametrize("layout", ["contig", "separate"])
@pytest.mark.parametrize(
    ("dtype", "options"), [("u2", {"compression": "lzw"}), ("i2", {"byteorder": ">"}), ("f4", {"tile": (16, 16)})]
)
def test_tiff_keeps_bands_and_depth(tmp_path, bands, layout, dtype, options):
    pixels = np.random.default_rng(0).uniform(0, 30000, (24, 40, bands)).astype(dtype)
    stored = pixels[..., 0] if bands == 1 else pixels if layout == "contig" else pixels.transpose(2, 0, 1)
    planar = {} if bands == 1 else {"planarconfig": layout}
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", metadata=None, **planar, **options)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), pixels, strict=True)
    assert image_size(tmp_path / "a.tif") == (40, 24)


@pytest.mark.parametrize("pixels", [RGB, RGB[..., :1], RGB * np.uint16(257)])
def test_png_round_trip(tmp_path, pixels):
    write_image(tmp_path / "new" / "a.PNG", pixels)
    np.testing.assert_array_equal(read_image(tmp_path / "new" / "a.PNG"), pixels, strict=True)


def encoded(kind):
    file = io.BytesIO()
    Image.fromarray(RGB).save(file, kind)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff", "bmp", "webp"])
def test_a_cut_off_file_is_one_quiet_error(kind, capfd):
    whole = encoded(kind)
    for length in (0, 3, 30, len(whole) // 2, len(whole) - 40):
        with pytest.raises(OdtkError, match=r"^photo: "):
            decode_image(whole[:length], "photo")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff"])
def test_damage_gives_pixels_or_an_error(kind):
    rng = random.Random(0)
    for _ in range(60):
        content = bytearray(encoded(kind))
        content[rng.randrange(200)] = rng.randrange(256)
        try:
            assert decode_image(bytes(content), "photo").ndim == 3
        except OdtkError as error:
            assert str(error).startswith("photo: ")


def test_a_bug_of_ours_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.delattr(tifffile.TiffPage, "asarray")  # as when a library drops a method
    with pytest.raises(AttributeError):
        decode_image(encoded("tiff"))


def test_heic_is_read_or_says_what_to_install(tmp_path, monkeypatch):
    heif, exif = pytest.importorskip("pillow_heif"), Image.Exif()
    exif[274] = 6  # a phone held upright
    pixels = np.kron(RGB[:3, :5], np.ones((16, 16, 1), np.uint8))
    heif.from_pillow(Image.fromarray(pixels)).save(tmp_path / "a.heic", exif=exif.tobytes(), quality=-1, chroma=444)
    np.testing.assert_allclose(read_image(tmp_path / "a.heic"), np.rot90(pixels, -1), atol=4)
    assert image_size(tmp_path / "a.heic") == (48, 80)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(OdtkError, match=r"a\.heic.*pip install '\.\[heic\]'"):
        read_image(tmp_path / "a.heic")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_comment_is_found_again_and_leaves_a_valid_file(tmp_path, suffix):
    marked, plain = tmp_path / f"marked.{suffix}", tmp_path / f"plain.{suffix}"
    write_image(marked, RGB, "ours")
    write_image(plain, RGB)
    assert has_comment(marked, "ours") and not has_comment(plain, "ours")
    with Image.open(marked) as one, Image.open(plain) as other:
        np.testing.assert_array_equal(one, other)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    whole, header = encoded("png"), b"IHDR" + struct.pack(">II5B", 50_000, 40_000, 8, 2, 0, 0, 0)
    (tmp_path / "a.png").write_bytes(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    assert image_size(tmp_path / "a.png") == (50_000, 40_000)
    with pytest.raises(OdtkError, match="past the limit"):
        read_image(tmp_path / "a.png")


def test_other_faults_name_the_file(tmp_path):
    with pytest.raises(OdtkError, match=r"a\.png: No such file"):
        read_image(tmp_path / "a.png")
    with pytest.raises(OdtkError, match=r"a\.xyz"):
        write_image(tmp_path / "a.xyz", RGB)
