import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

from odtk import Detector
from odtk.images import Window, open_image
from odtk.spec import InputSpec
from tests.blobs import Blobs, assert_same_objects, paint, scatter
from tests.geotiffs import rasterio, write_geotiff

FILL = (11, 12, 13)
SPEC = InputSpec((64, 64), mean=FILL)
RGB = np.random.default_rng(0).integers(20, 200, (100, 120, 3), np.uint8)
Y, X = np.indices(RGB.shape[:2])
COLLAR = (X + 4 * Y < 110) | (X > 117)  # a wedge and a thin strip, as reprojection leaves them
RGBA = np.dstack([RGB, ~COLLAR * np.uint8(255)])


def with_collar(folder, kind):
    path = folder / "a.tif"
    if kind in ("png", "webp"):
        Image.fromarray(RGBA).save(path := folder / f"a.{kind}", lossless=True)
    elif kind == "alpha":
        tifffile.imwrite(path, RGBA, photometric="rgb", extrasamples=["unassalpha"])
    elif kind in ("white", "black"):
        nodata = 255 if kind == "white" else 0
        write_geotiff(path, np.where(COLLAR[..., None], nodata, RGB), nodata=nodata, compress="deflate")
    elif kind == "aux.xml":
        write_geotiff(path, np.where(COLLAR[..., None], 255, RGB), nodata=255, profile="baseline")
    else:
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "mask"),
            rasterio.open(write_geotiff(path, RGB), "r+") as file,
        ):
            file.write_mask(~COLLAR)
    return path


@pytest.mark.parametrize("kind", ["white", "black", "aux.xml", "alpha", "mask", "msk", "png", "webp"])
def test_nodata_becomes_padding_without_rasterio(tmp_path, monkeypatch, kind):
    path, expected = with_collar(tmp_path, kind), np.where(COLLAR[..., None], FILL, RGB)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    points = np.c_[X.ravel(), Y.ravel()] + 0.5
    with open_image(path, SPEC) as image:
        np.testing.assert_array_equal(image.has_data(points), ~COLLAR.ravel())
        for window in (Window(0, 0, 120, 100), Window(61, 3, 50, 50)):
            np.testing.assert_array_equal(image.read(window), expected[window.slices])
        assert image.read(Window(0, 0, 10, 10)) is None
    np.testing.assert_array_equal(image.has_data(points), ~COLLAR.ravel())


def test_a_white_object_is_not_nodata(tmp_path):
    pixels = RGB.copy()
    pixels[40:50, 30:90] = pixels[:38] = 255  # two pixels from real nodata
    with open_image(write_geotiff(tmp_path / "a.tif", pixels, nodata=255), SPEC) as image:
        np.testing.assert_array_equal(image.read(Window(40, 42, 50, 30)), pixels[42:72, 40:90])
        assert image.has_data(np.array([[60, 45]])).all()


def test_alpha_that_is_zero_everywhere_means_nothing(tmp_path):
    Image.fromarray(np.dstack([RGB, np.zeros_like(X, np.uint8)])).save(tmp_path / "a.png")
    with open_image(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(image.read(), RGB)


def test_near_infrared_that_is_marked_as_alpha_stays_a_band(tmp_path):
    pixels = np.dstack([RGB, ~COLLAR * RGB[::-1, :, 0]])  # water is black in it
    path = write_geotiff(tmp_path / "a.tif", pixels, photometric="rgb", alpha="yes")
    for spec, bands in ((None, 4), (InputSpec((64, 64), mean=(1.0,) * 4, std=(1.0,) * 4), 4), (SPEC, 3)):
        with open_image(path, spec) as image:
            np.testing.assert_array_equal(image.read(), pixels[..., :bands])
    with open_image(with_collar(tmp_path, "alpha").read_bytes()) as image:
        assert image.read().shape == RGB.shape


def test_shrinking_in_strips_averages_blocks(monkeypatch):
    monkeypatch.setattr("odtk.images.windows._STRIP_PIXELS", 1000)
    with open_image(RGB) as image:
        small = image.read(Window(8, 4, 100, 200), shrink=4)
    np.testing.assert_allclose(small, RGB[4:, 8:108].reshape(24, 4, 25, 4, 3).mean((1, 3)), atol=0.51)


def test_a_16_bit_scene_of_five_bands(tmp_path):
    boxes, pixels = scatter(700, 700, 50, 0), np.full((700, 700, 5), 9, np.uint16)
    pixels[..., 0] = paint(700, 700, boxes)[..., 0].astype(np.uint16) * 200
    runtime = Blobs((256, 256), dtype="uint16", mean=(9.0,) * 5, std=(1.0,) * 5)
    assert_same_objects(Detector(runtime)(write_geotiff(tmp_path / "a.tif", pixels)), boxes)


@pytest.mark.parametrize("kind", ["nodata", "alpha", "float32", "int16"])
def test_empty_tiles_are_skipped(tmp_path, kind):
    box, options, spec = [50, 50, 40, 20, 0.5], {"nodata": 0}, {}
    pixels = paint(1000, 1000, [box])
    if kind == "alpha":
        pixels, options = np.dstack([pixels, pixels[..., 0]]), {"photometric": "rgb", "alpha": "yes"}
    elif kind != "nodata":
        pixels, options, spec = np.where(pixels, pixels, np.array(-9999, kind)), {"nodata": -9999}, {"dtype": kind}
    runtime = Blobs((256, 256), **spec)
    assert_same_objects(Detector(runtime)(write_geotiff(tmp_path / "a.tif", pixels, **options)), [box])
    assert runtime.shapes == [(1, 256, 256)] and runtime.last.min() >= 0
