import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from odtk import OdtkError
from odtk.data import cache as store_module
from odtk.data.augment import PRESETS, Augmentation
from odtk.data.cache import ImageStore
from odtk.data.loader import Share, load_batches
from odtk.data.sampler import Sampler
from odtk.spec import InputSpec, ModelSpec

TURNS = Augmentation(quarter_turns=1, free_turns=0.7, zoom=1.4)
BLACK = InputSpec((0, 0), mean=(0, 0, 0))


def frame(box, shape):
    """Each pixel centre's place along and across a box, where its edges are at 1."""
    y, x = np.mgrid[: shape[0], : shape[1]] + 0.5 - np.reshape(box[1::-1], (2, 1, 1))
    cos, sin = np.cos(box[4]), np.sin(box[4])
    return (x * cos + y * sin) / box[2] * 2, (y * cos - x * sin) / box[3] * 2


def painted(box, shape=(150, 200)):
    """A red box with a green front half, with exact edges."""
    along, across = frame(np.multiply(box, (4, 4, 4, 4, 1)), (4 * shape[0], 4 * shape[1]))
    inside = (abs(along) < 1) & (abs(across) < 1)
    fine = np.stack([inside, inside & (along > 0), 0 * inside], 2)
    return (fine.reshape(shape[0], 4, shape[1], 4, 3).mean((1, 3)) * 255).round().astype(np.uint8), [box]


def batches(dataset, tmp_path, augmentation=TURNS, crop=96, share=None, first=0, workers=0, spec=BLACK, **kind):
    model = ModelSpec("small", (), tuple(dataset.labels.categories), spec, **kind)
    sampler, store = Sampler(dataset, model, augmentation, crop, seed=0), ImageStore(dataset, spec, tmp_path / "spill")
    return load_batches(sampler, store, share or Share(40), first, workers, pin=False)


def centroid(band):
    y, x = np.mgrid[: band.shape[0], : band.shape[1]] + 0.5
    return np.array([(band * x).sum(), (band * y).sum()]) / band.sum()


@pytest.mark.parametrize(("scale", "crop"), [(1, 128), (0.43, 64), (1.7, 192), (1, None)])
def test_labels_and_headings_move_exactly_with_the_pixels(dataset_of, tmp_path, scale, crop):
    spec = InputSpec((0, 0), scale, mean=(0, 0, 0))
    batch = next(batches(dataset_of(painted([90.3, 70.6, 50, 20, 0.4])), tmp_path, crop=crop, spec=spec, heading=True))
    checked = 0
    for x, y, w, h, theta, label, image in batch.objects[:, :7].tolist():
        pixels = batch.pixels[int(image)].numpy() / 255
        if label < 0 or pixels[[0, -1]].any() or pixels[:, [0, -1]].any():
            continue
        assert centroid(pixels[..., 0]) == pytest.approx((x, y), abs=0.08)
        assert pixels[..., 0].sum() == pytest.approx(w * h, rel=0.01)
        assert centroid(pixels[..., 1]) == pytest.approx(
            (x + np.cos(theta) * w / 4, y + np.sin(theta) * w / 4), abs=0.15
        )
        checked += 1
    assert checked > 20


def test_a_box_over_the_images_edge_is_learnt_whole_and_one_cut_by_the_crop_is_ignored(dataset_of, tmp_path):
    batch = next(batches(dataset_of(painted([6, 70, 50, 20, 0.3])), tmp_path, replace(TURNS, zoom=1), share=Share(300)))
    whole = painted([6, 70, 50, 20, 0.3])[0][..., 0].sum()
    for *box, label, image in batch.objects[:, :7].tolist():
        red = batch.pixels[int(image), ..., 0].numpy()
        along, across = frame(box, red.shape)
        assert box[2:4] == pytest.approx([50, 20])
        assert not red[(abs(along) > 1.1) | (abs(across) > 1.2)].any()
        assert label < 0 or red.sum() > 0.8 * whole
    assert set(batch.objects[:, 5].tolist()) == {-1, 0}


def test_the_upright_preset_never_mirrors_or_turns_far(dataset_of, tmp_path):
    batch = next(batches(dataset_of(painted([90, 70, 50, 20, 0.5])), tmp_path, PRESETS["upright"]))
    assert 0.02 < (batch.objects[:, 4] - 0.5).abs().max() <= np.radians(10)


def test_round_objects_stay_upright_and_upright_models_get_upright_boxes(dataset_of, tmp_path):
    dataset = dataset_of((np.zeros((90, 90, 3), np.uint8), [[30, 30, 20, 21, 0], [60, 60, 30, 10, 0]], [0, 1]))
    objects = next(batches(dataset, tmp_path)).objects
    tilt = (2 * objects[:, 4]).sin().abs()
    assert tilt[objects[:, 5] == 0].max() < 1e-5 < 0.5 < tilt[objects[:, 5] == 1].max()
    objects = next(batches(dataset, tmp_path, Augmentation(quarter_turns=1), rotated=False)).objects
    assert {tuple(row) for row in objects[objects[:, 5] == 1, 2:5].round().tolist()} == {(30, 10, 0), (10, 30, 0)}


def test_crowds_and_difficult_objects_are_never_learnt(dataset_of, tmp_path):
    dataset = dataset_of((np.zeros((90, 90, 3), np.uint8), [[45, 45, side, 9, 1] for side in (20, 30, 40)]))
    dataset.labels.crowd[1] = dataset.labels.ignore[2] = True
    objects = next(batches(dataset, tmp_path, Augmentation())).objects
    assert set(objects[:, 2].round().tolist()) == {20, 30, 40}
    assert set(objects[objects[:, 5] >= 0, 2].round().tolist()) == {20}


def test_samples_are_the_same_in_workers_after_resuming_and_over_processes(dataset_of, tmp_path):
    dataset = dataset_of(painted([90, 70, 50, 20, 0.4]), painted([40, 50, 30, 20, 2]))
    _, wanted = itertools.islice(batches(dataset, tmp_path, share=Share(6)), 2)
    assert torch.equal(next(batches(dataset, tmp_path, share=Share(6), first=1, workers=2)).pixels, wanted.pixels)
    assert torch.equal(next(batches(dataset, tmp_path, share=Share(6, 1, 2), first=1)).pixels, wanted.pixels[1::2])


def test_a_large_scene_past_the_memory_limit_is_decoded_once(dataset_of, tmp_path, monkeypatch):
    dataset = dataset_of(painted([90, 70, 50, 20, 0.4]))
    wanted = next(batches(dataset, tmp_path))
    for name in ("MEMORY", "LARGE", "SPARE_DISK"):
        monkeypatch.setattr(store_module, name, 0)
    next(batches(dataset, tmp_path))
    dataset.paths[0].unlink()
    assert torch.equal(next(batches(dataset, tmp_path)).pixels, wanted.pixels)


def test_a_scene_wider_than_opencv_can_warp(dataset_of, tmp_path):
    pixels = np.zeros((40, 40_000, 1), np.uint8)
    pixels[10:30, 39_000:39_020] = 255
    batch = next(batches(dataset_of((pixels, [[39_010, 20, 20, 20, 0]])), tmp_path, Augmentation(), share=Share(8)))
    x, y, *_, image = batch.objects[0, :7].tolist()
    assert centroid(batch.pixels[int(image), ..., 2].numpy().astype(float)) == pytest.approx((x, y), abs=0.05)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_broken_image_is_one_plain_error(dataset_of, tmp_path, workers):
    dataset = dataset_of(painted([90, 70, 50, 20, 0.4]))
    dataset.paths[0].write_bytes(dataset.paths[0].read_bytes()[:200])
    with pytest.raises(OdtkError, match=r"^\S+0\.png: [^\n]+$"):
        next(batches(dataset, tmp_path, workers=workers))
