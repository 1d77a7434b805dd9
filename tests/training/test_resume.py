"""Running the same command again, after the data has changed."""

import hashlib
import logging
import os
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch

import odtk
from odtk.data.dataset import Dataset
from odtk.data.split import hold_out
from odtk.formats import read_labels
from odtk.models.checkpoint import load_checkpoint, save_checkpoint
from odtk.training.history import History
from odtk.training.old_split import recover_split
from odtk.training.saving import stored_history
from tests.data.samples import without_files

RUINOUS = {"lr": 0.5, "warmup": 0, "milestones": (10**6,)}


@pytest.fixture
def good(quick, cars, cars_model, write_labels):
    """Fine-tune a good model for two harmless steps. Returns the settings that did it, and the result."""
    settings = {
        "annotations": write_labels(cars.train, "train.json", 2),
        "val_annotations": write_labels(cars.val, "val.json", 1),
        "iters": 2,
    }
    result = quick(fine_tune=cars_model, backbone_weights="imagenet", lr=1e-9, crop=160, **settings)
    assert result.ap50 > 0.8
    return settings, result


def test_added_labels_get_a_whole_new_schedule_and_worse_weights_replace_nothing(good, quick, cars, write_labels):
    settings, first = good
    before = load_checkpoint(first.model)
    write_labels(cars.train, "train.json", 3)
    assert quick(**settings, **RUINOUS).ap == first.ap
    after = load_checkpoint(first.model)
    kept, trained = stored_history(after).scores
    assert (kept.iteration, trained.iteration) == (0, 2) and trained.ap < kept.ap
    torch.testing.assert_close(after.weights, before.weights)
    content = first.model.read_bytes()
    assert quick(**settings).model.read_bytes() == content


def test_a_corrected_validation_label_rescores_the_best_weights_and_keeps_them(good, quick, cars, write_labels):
    settings, first = good
    weights = load_checkpoint(first.model).weights
    assert quick(**settings | {"iters": 4}, **RUINOUS).ap == first.ap
    write_labels(cars.val, "val.json", 1, lambda labels: labels["annotations"].pop())
    result = quick(**settings | {"iters": 5})
    assert result.iterations == 5 and result.ap != first.ap and result.ap50 > 0.8
    torch.testing.assert_close(load_checkpoint(first.model).weights, weights)


def test_a_new_class_is_added_to_the_model_which_keeps_what_it_knew(good, quick, cars, write_labels):
    def add_class(labels):
        labels["categories"].insert(0, {"id": 0, "name": "bus"})
        labels["annotations"][0]["category_id"] = 0

    settings, first = good
    write_labels(cars.train, "train.json", 2, add_class)
    result = quick(**settings, **RUINOUS)
    assert set(load_checkpoint(result.model).spec.names) == {"bus", "car", "van"}
    assert result.ap == pytest.approx(first.ap, abs=0.01)


def test_a_finished_checkpoint_without_a_record_trains_again_only_for_newer_labels(quick, cars, write_labels, caplog):
    caplog.set_level(logging.INFO, "odtk")
    settings = {"annotations": write_labels(cars.train, "a.json", 1), "iters": 1}
    settings["val_annotations"] = write_labels(cars.val, "b.json", 1)
    checkpoint = load_checkpoint(model := quick(**settings).model)
    history = stored_history(checkpoint)
    history.validation_digest = hashlib.sha256(read_labels(settings["val_annotations"]).boxes.tobytes()).hexdigest()[
        :16
    ]
    del checkpoint.training["split"]
    checkpoint.training["history"] = msgspec.json.encode(history).decode()
    save_checkpoint(checkpoint, model)
    quick(**settings)
    assert "already finished" in caplog.text and "new schedule" not in caplog.text
    os.utime(model, (0, 0))
    quick(**settings)
    assert "new schedule" in caplog.text


@pytest.mark.parametrize("now", ["the same", "appended", "interleaved", "unknowable"])
def test_the_split_of_a_checkpoint_without_a_record_is_recovered(tmp_path, now):
    then, held = list(range(0, 200, 2)), np.sort(np.random.default_rng(3).permutation(100)[:5])
    history = History(validation_digest=hashlib.sha256(without_files(then).labels.boxes[held]).hexdigest()[:16])
    numbers = {"the same": then, "appended": [*then, *range(200, 260)]}.get(now, range(200))
    dataset = Dataset(without_files(numbers).labels, [tmp_path / f"{number}.jpg" for number in numbers])
    for path in (model := tmp_path / "m.pth", *dataset.paths):
        path.touch()
        is_later = now == "interleaved" and path != model and int(path.stem) % 2
        os.utime(path, (0, 10**9 + is_later))
    held_out = hold_out(dataset, 3, recover_split(model, history, dataset, 3))[1]
    if now == "unknowable":
        assert held_out is None
    else:
        assert {int(Path(path).stem) for path in held_out.paths} & set(then) == {then[index] for index in held}


def test_held_out_images_stay_so_from_command_to_command(quick, cars, write_labels, monkeypatch):
    seen, stream = [], odtk.Detector.stream
    monkeypatch.setattr(odtk.Detector, "stream", lambda self, paths: seen.append(list(paths)) or stream(self, seen[-1]))
    quick(iters=1, annotations=write_labels(cars.train, "a.json", 20))
    quick(iters=1, annotations=write_labels(cars.train, "a.json", 30), seed=1)
    first_twenty = {path for path in seen[-1] if int(path.stem[-5:]) < 20}
    assert first_twenty == set(seen[0]) and 0 < len(first_twenty) < 5
