import numpy as np
import pytest
import tifffile

from odtk.errors import OdtkError
from odtk.images import Window, open_image, read_image
from tests.geotiffs import rasterio, write_geotiff

WINDOWS = [Window(50, 20, 100, 37), Window(0, 0, 1, 1), Window(15, 31, 18, 100), Window(0, 0, 90, 70)]
TILED = {"tiled": True, "blockxsize": 32, "blockysize": 16}


@pytest.mark.parametrize(
    ("dtype", "bands", "layout"),
    [
        ("uint16", 5, {}),
        ("uint16", 5, {"interleave": "band", "endianness": "big"}),
        ("uint16", 5, TILED),
        ("int16", 2, {"compress": "lzw", "predictor": 2, "blockysize": 8, "endianness": "big"}),
        ("float32", 3, TILED | {"compress": "deflate", "predictor": 3, "interleave": "band"}),
        ("uint8", 1, {"compress": "zstd", "bigtiff": "yes"}),
        ("uint8", 3, TILED | {"compress": "jpeg", "photometric": "ycbcr"}),
        ("uint8", 3, {"compress": "jpeg", "blockysize": 16}),
        ("uint16", 1, {"nbits": 12}),
    ],
)
def test_windows_hold_the_pixels_that_gdal_reads(tmp_path, dtype, bands, layout):
    pixels = np.random.default_rng(0).integers(0, 255, (70, 90, bands)).astype(dtype)
    path = write_geotiff(tmp_path / "a.tif", pixels, **layout)
    with rasterio.open(path) as file:
        expected = np.moveaxis(file.read(), 0, 2)
    with open_image(path) as image:
        for window in WINDOWS:
            np.testing.assert_allclose(image.read(window), expected[window.slices], atol=1, strict=True)


def test_a_page_for_each_band(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (70, 90, 6), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels.transpose(2, 0, 1), photometric="minisblack")
    with open_image(tmp_path / "a.tif") as image:
        np.testing.assert_array_equal(image.read(WINDOWS[0]), pixels[WINDOWS[0].slices])


def test_a_scene_too_large_for_memory_is_read_by_windows(tmp_path):
    options = {"tiled": True, "blockxsize": 1024, "blockysize": 1024, "sparse_ok": True, "compress": "deflate"}
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning):
        file = rasterio.open(tmp_path / "a.tif", "w", "GTiff", 40_000, 40_000, 1, dtype="uint8", **options)
    with file:
        file.write(np.full((1, 4, 4), 7, np.uint8), window=((30_000, 30_004), (20_480, 20_484)))
    with open_image(tmp_path / "a.tif") as image:
        assert image.read(Window(20_470, 29_990, 100, 100)).sum() == 7 * 16
    with pytest.raises(OdtkError, match="past the limit"):
        read_image(tmp_path / "a.tif")


def test_a_cut_off_scene_is_named(tmp_path):
    path = write_geotiff(tmp_path / "cut.tif", np.ones((300, 300, 3), np.uint8), **TILED)
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(OdtkError, match=r"cut\.tif.*cut off"), open_image(path) as image:
        image.read(Window(0, 280, 10, 10))
