import numpy as np
import pytest

from odtk.data.augment import PRESETS, Augmentation, source_window, warp
from odtk.spec import InputSpec, Size


def rotations(augmentation):
    """Many samples' clockwise angles in degrees, and whether each is mirrored."""
    rng = np.random.default_rng(0)
    matrices = np.array([augmentation.random_rotation(rng) for _ in range(1000)])
    return np.degrees(np.arctan2(-matrices[:, 0, 1], matrices[:, 1, 1])), np.linalg.det(matrices) < 0


def test_the_presets_rotate_and_mirror_as_the_manual_says():
    angles, mirrored = rotations(PRESETS["overhead"])
    assert (np.mean(angles % 90 != 0), mirrored.mean()) == pytest.approx((0.3, 0.5), abs=0.05)
    assert set(angles[angles % 90 == 0] % 360) == {0, 90, 180, 270}
    angles, mirrored = rotations(PRESETS["level"])
    assert not angles.any() and 0.45 < mirrored.mean() < 0.55
    angles, mirrored = rotations(PRESETS["upright"])
    assert 9 < np.abs(angles).max() <= 10 and not mirrored.any()


def test_a_positive_angle_is_clockwise_on_a_screen():
    augmentation = Augmentation(mirror=False, free_rotation_ratio=1, rotation_range=(30, 30))
    assert augmentation.random_rotation(np.random.default_rng(0)) @ (1, 0) == pytest.approx((3**0.5 / 2, 0.5))


def test_contrast_keeps_the_mean_colour_and_hue_and_saturation_keep_grey():
    rng, spec = np.random.default_rng(0), InputSpec((32, 32))
    contrast = Augmentation(contrast=0.5).random_colour_jitter(rng, spec)
    assert contrast @ (*spec.mean, 1) == pytest.approx(spec.mean) and contrast[0, 0] != pytest.approx(1)
    colour = Augmentation(saturation=0.5, hue=0.2).random_colour_jitter(rng, spec)
    assert colour @ (90, 90, 90, 1) == pytest.approx([90] * 3, abs=0.5) and colour[0, 0] != pytest.approx(1)


def test_every_band_is_padded_with_its_own_mean():
    spec = InputSpec((32, 32), dtype="uint16", mean=(1, 2, 3, 4, 5, 6), std=(1,) * 6)
    pixels, affine = np.full((4, 6, 6), 900, np.uint16), np.array([[1.0, 0, 2], [0, 1, 1]])
    window = source_window(affine, Size(10, 8), Size.of(pixels))
    wanted = np.tile(np.arange(1, 7), (8, 10, 1))
    wanted[1:5, 2:8] = 900
    np.testing.assert_array_equal(warp(pixels[window.slices], window, affine, Size(10, 8), spec), wanted)
