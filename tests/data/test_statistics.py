import numpy as np
import pytest
import tifffile

from odtk.data.scale import choose_scale
from odtk.data.statistics import choose_crop, with_pixel_range
from odtk.spec import IMAGENET_MEAN, InputSpec

BLANK = np.zeros((32, 32, 3), np.uint8)


@pytest.mark.parametrize(
    ("sides", "low", "high"),
    [
        ([(10, 4.5)], 1.5, 2.5),
        ([(40, 15), (90, 30)], 1, 1),
        ([(500, 40)], 0.2, 0.3),
        ([(20, 20), (400, 300)], 0.7, 1),
    ],
    ids=["tiny cars", "ships", "runways", "both"],
)
def test_scale_and_crop_suit_the_objects(dataset_of, sides, low, high):
    dataset = dataset_of((BLANK, [[9, 9, w, h, 1] for w, h in sides * 20]))
    scale = choose_scale(dataset)
    assert low <= scale <= high
    assert choose_crop(dataset, InputSpec((0, 0), scale)) >= scale * np.max(sides)


def test_deep_bands_get_their_own_normalisation(dataset_of):
    dataset = dataset_of((BLANK, [[9, 9, 9, 9, 0]]), suffix=".tif")
    assert with_pixel_range(InputSpec((0, 0)), dataset).mean == IMAGENET_MEAN
    pixels = np.random.default_rng(0).normal([100, 5000, 300, 40_000, 900], 20, (32, 32, 5)).astype(np.uint16)
    tifffile.imwrite(dataset.paths[0], pixels, photometric="minisblack", planarconfig="contig")
    spec = with_pixel_range(InputSpec((0, 0)), dataset)
    assert (spec.dtype, spec.mean, spec.std) == (
        "uint16",
        pytest.approx(pixels.mean((0, 1))),
        pytest.approx(pixels.std((0, 1))),
    )


def test_the_holdout_is_seeded_apart_and_has_objects(dataset_of):
    dataset = dataset_of(*[(BLANK, [[9, 9, 9, 9, 0]] * (n % 5 == 0)) for n in range(60)])
    for seed in range(10):
        training, held = dataset.split(seed)
        assert sorted(training.paths + held.paths) == sorted(dataset.paths)
        assert held.paths == dataset.split(seed)[1].paths
        assert 0 < len(held.labels) < len(training.labels)
