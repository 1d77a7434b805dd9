import cv2
import numpy as np
import pytest

from odtk.images import open_image
from odtk.images.sharpness import sharpness


def measured(pixels):
    with open_image(pixels) as image:
        return sharpness(image)


def test_noise_a_ramp_and_an_enlargement():
    noise = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    assert measured(noise) == pytest.approx(1, abs=0.02)
    assert measured(np.tile(np.arange(250, dtype=np.uint8), (120, 1))) == pytest.approx(1 / 4)
    assert 1 / 4 < measured(cv2.resize(noise, None, fx=4, fy=4)) < 0.4


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (50, 50, 5)])
def test_tiny_and_blank_images_count_as_sharp(shape):
    assert measured(np.zeros(shape, np.uint8)) == 1
