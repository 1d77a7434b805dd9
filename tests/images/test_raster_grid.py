import numpy as np
import pytest

from odtk.images import ground_resolution, write_image
from tests.geotiffs import UTM, Affine, write_geotiff

pyproj = pytest.importorskip("pyproj")
PIXELS = np.zeros((20, 30, 1), np.uint8)


@pytest.mark.parametrize("has_rasterio", [True, False])
@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32631", UTM),
        ("EPSG:32631", UTM @ Affine.rotation(30)),
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60)),
        ("EPSG:3857", Affine(0.6, 0, 1e6, 0, -0.6, 8.4e6)),
        ("EPSG:3395", Affine(0.6, 0, 1e6, 0, -0.6, 8.4e6)),
        ("EPSG:2263", Affine(2, 0, 1e6, 0, -2, 2e5)),  # in feet
    ],
)
def test_ground_resolution_matches_proj(tmp_path, monkeypatch, crs, transform, has_rasterio):
    path = write_geotiff(tmp_path / "a.tif", PIXELS, crs, transform)
    corners = np.array([transform @ point for point in ((15, 10), (15, 11), (16, 11), (16, 10))])
    lon_lat = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*corners.T)
    area, _ = pyproj.Geod(ellps="WGS84").polygon_area_perimeter(*lon_lat)
    if not has_rasterio:
        monkeypatch.setattr("odtk.images.raster_grid.find_spec", lambda _: None)
    assert ground_resolution(path) == pytest.approx(abs(area) ** 0.5, rel=5e-3)


@pytest.mark.parametrize("name", ["a.tif", "a.jpg"])
def test_an_ordinary_image_has_no_ground_resolution(tmp_path, name):
    write_image(tmp_path / name, PIXELS)
    assert ground_resolution(tmp_path / name) is None
