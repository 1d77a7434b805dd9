import numpy as np
import pytest
import tifffile

from odtk.data.scale import choose_scale
from odtk.data.statistics import choose_crop, scenes_have_an_up, with_pixel_range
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
    assert choose_crop(dataset, InputSpec((32, 32), scale)) >= scale * np.max(sides)


def test_deep_bands_get_their_own_normalisation(dataset_of):
    dataset = dataset_of((BLANK, [[9, 9, 9, 9, 0]]), suffix=".tif")
    assert with_pixel_range(InputSpec((32, 32)), dataset).mean == IMAGENET_MEAN
    pixels = np.random.default_rng(0).normal([100, 5000, 300, 40_000, 900], 20, (32, 32, 5)).astype(np.uint16)
    tifffile.imwrite(dataset.paths[0], pixels, photometric="minisblack", planarconfig="contig")
    spec = with_pixel_range(InputSpec((32, 32)), dataset)
    assert (spec.dtype, spec.mean, spec.std) == (
        "uint16",
        pytest.approx(pixels.mean((0, 1))),
        pytest.approx(pixels.std((0, 1))),
    )


@pytest.mark.parametrize(("fourth_band", "bands"), [("near-infrared", 4), ("opacity", 3)])
def test_a_fourth_band_marked_as_alpha_is_learnt_only_if_it_is_a_measurement(dataset_of, batch_of, fourth_band, bands):
    dataset = dataset_of((BLANK, [[9, 9, 9, 9, 0]]), suffix=".tif")
    pixels = np.random.default_rng(0).integers(1, 200, (32, 32, 4), np.uint8)
    if fourth_band == "opacity":
        pixels[..., 3] = 255
    tifffile.imwrite(dataset.paths[0], pixels, photometric="rgb", extrasamples=["unassalpha"])
    spec = with_pixel_range(InputSpec((32, 32)), dataset)
    assert spec.bands == batch_of(dataset, spec=spec, batch=1).pixels.shape[3] == bands


def test_nodata_does_not_enter_the_normalisation(dataset_of):
    dataset = dataset_of((BLANK, [[9, 9, 9, 9, 0]]), suffix=".tif")
    pixels = np.full((32, 32), 65_535, np.uint16)
    pixels[:8] = 1000
    tifffile.imwrite(dataset.paths[0], pixels, extratags=[(42113, "s", 0, "65535")])
    assert with_pixel_range(InputSpec((32, 32)), dataset).mean == (1000,) * 3


@pytest.mark.parametrize(("count", "level", "has_an_up"), [(500, 130, True), (500, 120, False), (499, 499, False)])
def test_scenes_have_an_up_where_a_quarter_of_many_objects_are_axis_aligned(dataset_of, count, level, has_an_up):
    dataset = dataset_of((BLANK, [[9, 9, 20, 9, 0 if row < level else 0.5] for row in range(count)]))
    assert scenes_have_an_up(dataset) == has_an_up
