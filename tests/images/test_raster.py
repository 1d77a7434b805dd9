import numpy as np
import pytest

from odtk import Detector, OdtkError
from odtk.images import Window, open_image
from tests.blobs import Blobs, assert_same_objects, paint, scatter
from tests.geotiffs import write_geotiff


@pytest.mark.parametrize("layout", [{}, {"tiled": True, "compress": "deflate"}, {"interleave": "band"}])
def test_windows_hold_the_pixels_that_training_reads(tmp_path, layout):
    pixels = np.random.default_rng(0).integers(0, 65535, (300, 400, 5)).astype(np.uint16)
    path = write_geotiff(tmp_path / "a.tif", pixels, **layout)
    with open_image(path) as image:
        assert (image.read(Window(350, 20, 100, 270)) == pixels[20:290, 350:]).all()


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


def test_a_cut_off_scene_is_named(tmp_path):
    path = write_geotiff(tmp_path / "cut.tif", paint(900, 900, []) + 1, tiled=True)
    path.write_bytes(path.read_bytes()[:1_000_000])
    with pytest.raises(OdtkError, match=r"cut\.tif.*cut off"):
        Detector(Blobs((256, 256)))(path)
