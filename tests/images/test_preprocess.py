import numpy as np
import pytest

from odtk.errors import OdtkError
from odtk.images.preprocess import check_pixels, letterbox, rescale
from odtk.spec import InputSpec, Size

SPEC = InputSpec((64, 64), mean=(1.0, 2.0, 3.0))


@pytest.mark.parametrize(("fixed_size", "shape"), [(None, (32, 64, 3)), (Size(96, 128), (128, 96, 3))])
def test_letterbox_pads_right_and_below_with_the_mean(fixed_size, shape):
    expected = np.full(shape, (1, 2, 3), np.uint8)
    expected[:20, :40] = 200
    np.testing.assert_array_equal(letterbox(np.full((20, 40, 1), 200, np.uint8), SPEC, fixed_size), expected)


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "float16"])
def test_types_that_opencv_lacks_become_float32(dtype):
    pixels = np.arange(0, 96, 2).reshape(2, 4, 6).astype(dtype)
    spec = InputSpec((64, 64), dtype="float32", mean=(0.0,) * 6, std=(1.0,) * 6)
    np.testing.assert_array_equal(check_pixels(pixels, spec, "a"), pixels.astype(np.float32), strict=True)
    np.testing.assert_allclose(rescale(pixels, 0.5), pixels.reshape(1, 2, 2, 2, 6).mean((1, 3)))
    with pytest.raises(OdtkError, match=f"6 band.* of {dtype}.* 3 of uint8"):
        check_pixels(pixels, SPEC, "a")
