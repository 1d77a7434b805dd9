"""Writing small GeoTIFFs."""

import numpy as np
import pytest

rasterio = pytest.importorskip("rasterio")
Affine = rasterio.Affine
UTM = Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)  # on the central meridian of EPSG:32631


def write_geotiff(path, pixels, crs="EPSG:32631", transform=UTM, **options):
    height, width, bands = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, bands, crs, transform, pixels.dtype, **options) as file:
        file.write(np.moveaxis(pixels, 2, 0))
    return path
