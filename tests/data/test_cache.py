import tracemalloc

import cv2
import numpy as np
import pytest
import tifffile

from odtk.data import cache as cache_module
from odtk.data.augment import Augmentation
from odtk.data.dataset import Dataset
from odtk.data.statistics import with_pixel_range
from odtk.spec import InputSpec
from tests.data.samples import assert_same_batch, centroid, labels_of, painted


def test_a_large_scene_past_the_memory_limit_is_decoded_once(dataset_of, batch_of, monkeypatch):
    dataset = dataset_of(painted([90, 70, 50, 20, 0.4]))
    wanted = batch_of(dataset)
    for name in ("MEMORY_BYTES", "SPILL_PIXELS", "SPARE_DISK_BYTES"):
        monkeypatch.setattr(cache_module, name, 0)
    batch_of(dataset)
    dataset.paths[0].unlink()
    assert_same_batch(batch_of(dataset), wanted)


def test_a_scene_wider_than_opencv_can_warp(dataset_of, batch_of):
    scene = np.zeros((40, 40_000, 1), np.uint8)
    scene[10:30, 39_000:39_020] = 255
    pixels, objects = batch_of(dataset_of((scene, [[39_010, 20, 20, 20, 0]])), Augmentation(), batch=8)
    assert centroid(pixels[objects.samples[0], ..., 2].astype(float)) == pytest.approx(objects.boxes[0, :2], abs=0.05)


@pytest.mark.parametrize(("scale", "tolerance"), [(1, 0), (0.5, 0), (0.43, 1)])
def test_blocks_give_the_samples_of_the_whole_image(dataset_of, batch_of, monkeypatch, scale, tolerance):
    coarse = np.random.default_rng(0).integers(0, 256, (8, 10, 3), np.uint8)
    dataset = dataset_of((cv2.resize(coarse, (300, 220)), [[140, 100, 30, 9, 1]]), suffix=".tif")
    spec = InputSpec((32, 32), scale)
    whole = batch_of(dataset, spec=spec, crop=64)
    monkeypatch.setattr("odtk.data.dataset.WINDOWED_PIXELS", 0)
    monkeypatch.setattr(cache_module, "BLOCK_SIDE", 64)
    assert np.abs(batch_of(dataset, spec=spec, crop=64).pixels.astype(int) - whole.pixels).mean() <= tolerance


def test_a_huge_tiff_is_never_in_memory(tmp_path, maker_of):
    side, tile = 20_480, np.full((1024, 1024, 3), 200, np.uint8)
    tiles = (tile if number in (0, 21) else None for number in range(400))
    tifffile.imwrite(
        tmp_path / "a.tif", tiles, shape=(side, side, 3), dtype="u1", tile=(1024, 1024), compression="zlib"
    )
    dataset = Dataset.locate(labels_of({"a.tif": ([[1500, 1500, 40, 20, 0]],)}, side), tmp_path)
    tracemalloc.start()
    try:
        maker, cache = maker_of(dataset, batch=8, spec=with_pixel_range(InputSpec((32, 32)), dataset))
        cache.preload()
        pixels, objects = maker.draw(0, cache)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < side * side * 3 / 10
    assert (pixels[objects.samples] == 200).all() and len(objects.samples)
