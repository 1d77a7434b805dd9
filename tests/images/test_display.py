import numpy as np

from odtk.images import to_display

RGB = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


def test_display_stretches_only_deep_images():
    np.testing.assert_array_equal(to_display(np.dstack([RGB, RGB])), RGB)
    deep = np.linspace(1000, 2000, 960).reshape(24, 40, 1)
    deep[0, 0] = np.nan
    shown = to_display(deep)
    assert (shown.shape, shown.dtype, shown.min(), shown.max()) == ((24, 40, 3), np.uint8, 0, 255)
    assert not to_display(np.full((2, 2, 1), 7, np.uint16)).any()
