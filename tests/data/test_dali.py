import json
from contextlib import closing
from itertools import islice

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from odtk.data.augment import Augmentation
from odtk.data.batch import BatchMaker
from odtk.data.cache import ImageCache
from odtk.data.dali import DaliLoader, check_dali, dali_images
from odtk.data.dataset import Dataset
from odtk.data.sampler import Sampler
from odtk.errors import OdtkError
from odtk.formats import read_labels
from odtk.images import read_image
from odtk.spec import InputSpec, ModelSpec

pytest.importorskip("nvidia.dali")

CPU = torch.device("cpu")
DEVICES = [CPU, pytest.param(torch.device("cuda", 0), marks=pytest.mark.gpu)]
WILD = Augmentation(
    rotate90_ratio=1, free_rotation_ratio=0.7, zoom=1.3, brightness=0.2, contrast=0.2, saturation=0.3, hue=0.1
)


def smooth(seed, height, width, bands=3):
    """Steep enough that half a pixel's shift shows, and smooth enough that interpolation does not."""
    coarse = np.random.default_rng(seed).integers(0, 256, (height // 16, width // 16, bands), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


@pytest.fixture
def dataset(tmp_path):
    images, annotations = [], []
    for number, (name, height, width) in enumerate([("a.png", 151, 203), ("b.jpg", 180, 121), ("c.png", 160, 160)]):
        Image.fromarray(smooth(number, height, width)).save(tmp_path / name)
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        annotations.append({"image_id": number, "category_id": 1, "bbox": [40, 50, 40, 15, 0.4 * number + 0.2]})
    (tmp_path / "labels.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return Dataset.locate(read_labels(tmp_path / "labels.json"), tmp_path)


def sampler_for(dataset, crop=96, **input_fields):
    spec = ModelSpec("small", ("none",), tuple(dataset.labels.categories), InputSpec((256, 256), **input_fields))
    return Sampler(dataset, spec, WILD, crop, 3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("crop", "scale"), [(96, 1.0), (64, 0.55), (None, 0.83), (None, 1.5)])
def test_same_samples_as_the_default_loader(dataset, tmp_path, crop, scale, device):
    maker = BatchMaker(sampler_for(dataset, crop, scale=scale), 7, rank=1, processes=2)
    cache = ImageCache(dataset, maker.sampler.spec.input, tmp_path / "spill")
    with closing(DaliLoader([maker], dataset, device).batches(0, 5)) as batches:
        for iteration, got in enumerate(islice(batches, 4), 5):
            expected = maker.draw(iteration, cache)
            np.testing.assert_equal(got.objects, expected.objects)
            assert (got.pixels.shape, got.pixels.dtype) == (expected.pixels.shape, torch.uint8)
            assert got.pixels.device == device
            difference = np.abs(got.pixels.cpu().float().numpy() - expected.pixels)
            assert difference.mean() < (0.6 if scale >= 1 else 1.2)


@pytest.mark.parametrize("device", DEVICES)
def test_images_are_those_of_the_default_reader(tmp_path, device):
    colour, exif = Image.fromarray(smooth(0, 64, 96)), Image.Exif()
    exif[274] = 6
    colour.save(tmp_path / "rotated.jpg", exif=exif)
    colour.convert("L").save(tmp_path / "grey.png")
    colour.convert("P").save(tmp_path / "palette.png")
    Image.fromarray(smooth(1, 64, 96, 4)).save(tmp_path / "alpha.png")
    for suffix in ("jpg", "png", "bmp", "webp"):
        colour.save(tmp_path / f"plain.{suffix}")
    paths = sorted(tmp_path.iterdir())
    for path, pixels in zip(paths, list(dali_images(paths, device)), strict=True):
        assert pixels.shape == (*read_image(path).shape[:2], 3)
        assert np.abs(pixels.astype(int) - read_image(path)).mean() < 1, path
    assert list(dali_images([], device)) == []


@pytest.mark.parametrize("name", ["deep.png", "scene.tif"])
def test_what_dali_would_read_differently_is_refused(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), np.full((8, 8), 40000, np.uint16))
    with pytest.raises(OdtkError, match=f"{name}: with_dali"):
        list(dali_images([tmp_path / name], CPU))


def test_a_model_of_other_bands_is_refused_at_once():
    with pytest.raises(OdtkError, match=r"with_dali=True .* 4 band"):
        check_dali(InputSpec((64, 64), mean=(0,) * 4, std=(1,) * 4))


@pytest.mark.parametrize("name", ["a.png", "b.jpg"])
def test_a_cut_off_file_is_named(dataset, tmp_path, name):
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    with pytest.raises(OdtkError, match=name):
        list(dali_images(dataset.paths, CPU))


def test_an_image_of_another_size_than_labelled_is_named(dataset, tmp_path):
    Image.fromarray(smooth(0, 64, 64)).save(tmp_path / "c.png")
    with pytest.raises(OdtkError, match=r"c\.png: is 64 x 64"):
        next(DaliLoader([BatchMaker(sampler_for(dataset, None), 3)], dataset, CPU).batches(0, 0))
