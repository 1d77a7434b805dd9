"""Training as users run it: budgets, stopping, resuming, fine-tuning and bad input."""

import errno
import json
import logging
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from filelock import FileLock

import odtk
from odtk.models.checkpoint import load_checkpoint
from odtk.scenes import write_dataset
from odtk.training.gradients import Gradients
from odtk.training.saving import stored_history
from odtk.training.step import Learner
from tests.shapes import squares

QUICK_FLAGS = ["--backbone-weights", "random", "--crop", "64", "--batch", "2", "--device", "cpu"]


@pytest.fixture(autouse=True)
def log_progress(caplog):
    caplog.set_level(logging.INFO, "odtk")


def history(path):
    return stored_history(load_checkpoint(path))


def test_a_run_leaves_the_model_and_its_curves_and_nothing_else(quick, tmp_path):
    result = quick(iters=3)
    assert (result.iterations, history(result.model).progress) == (3, 1)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["m.curves.png", "m.pth"]


def test_a_finished_run_is_left_alone_and_a_larger_budget_goes_on(quick, caplog):
    content = quick(iters=2).model.read_bytes()
    assert quick(iters=2).model.read_bytes() == content
    assert "already finished" in caplog.text
    assert [score.iteration for score in history(quick(iters=4).model).scores] == [2, 4]
    assert [score.iteration for score in history(quick(iters=1, override=True).model).scores] == [1]


def test_ctrl_c_then_the_same_command_gives_the_weights_of_an_unbroken_run(quick, tmp_path, monkeypatch):
    wanted = load_checkpoint(quick(iters=6).model).training["latest"]
    (tmp_path / "m.pth").unlink()
    step = Learner.step

    def interrupted(self, batch, learning_rate, iteration):
        if iteration == 2:
            signal.raise_signal(signal.SIGINT)
        return step(self, batch, learning_rate, iteration)

    monkeypatch.setattr(Learner, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        quick(iters=6)
    assert history(tmp_path / "m.pth").iteration == 3
    torch.testing.assert_close(load_checkpoint(quick(iters=6).model).training["latest"], wanted)


def test_kill_9_leaves_a_checkpoint_that_infers_and_resumes(cars, tmp_path, cli):
    model = tmp_path / "m.pth"
    command = ["train", model, "--images", cars.images, "--annotations", cars.val, *QUICK_FLAGS, "--val-iters", "2"]
    with subprocess.Popen([sys.executable, "-m", "odtk", *command, "--iters", "9999"], stderr=subprocess.PIPE) as job:
        for _ in range(2):
            next(line for line in job.stderr if b"AP50" in line)
        job.kill()
    reached = history(model).iteration
    assert reached >= 2
    assert odtk.Detector.load(model)(np.zeros((64, 64, 3), np.uint8)).names == ("car", "van")
    code, _, errors = cli(*command, "--iters", reached + 1)
    assert (code, f"at step {reached}." in errors) == (0, True)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["m.curves.png", "m.pth"]


def test_a_time_budget_ends_the_schedule_by_the_clock(quick, monkeypatch):
    ticks, step = [time.monotonic()], Learner.step

    def one_minute(*arguments):
        ticks[0] += 60
        return step(*arguments)

    monkeypatch.setattr("odtk.training.budget.monotonic", lambda: ticks[0])
    monkeypatch.setattr(Learner, "step", one_minute)
    assert quick(minutes=3.5).iterations == 4


def test_gradients_that_stay_non_finite_are_counted_and_then_end_the_run(quick, monkeypatch, caplog):
    compute = Gradients.compute

    def overflowing(self, batch):
        compute(self, batch)
        self.flat[0] = torch.inf

    monkeypatch.setattr(Gradients, "compute", overflowing)
    monkeypatch.setattr("odtk.training.loop.MAX_NONFINITE_STEPS", 3)
    assert history(quick(iters=2, resize=64).model).nonfinite_steps == 2
    assert "2 of 2 steps" in caplog.text
    with pytest.raises(odtk.OdtkError, match="gradients are no longer finite"):
        quick(iters=5)


def test_a_loss_that_is_not_finite_never_overwrites_good_weights(quick, tmp_path, monkeypatch):
    weights, step = load_checkpoint(quick(iters=2).model).training["latest"], Learner.step

    def poisoned(self, *arguments):
        self.weights["laterals.0.0.weight"].fill_(torch.inf)
        return step(self, *arguments)

    monkeypatch.setattr(Learner, "step", poisoned)
    with pytest.raises(odtk.OdtkError, match="no longer finite"):
        quick(iters=5)
    torch.testing.assert_close(load_checkpoint(tmp_path / "m.pth").training["latest"], weights)


def test_a_full_disk_keeps_the_last_checkpoint(quick, tmp_path, monkeypatch):
    content, write = quick(iters=2).model.read_bytes(), Path.write_bytes

    def full(path, data):
        write(path, data[:1000])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(odtk.OdtkError, match=r"m\.pth: cannot be written: No space"):
        quick(iters=4)
    assert (tmp_path / "m.pth").read_bytes() == content
    assert not list(tmp_path.glob(".*"))


def test_two_jobs_cannot_share_a_model(quick, tmp_path):
    with FileLock(tmp_path / ".m.pth.lock"), pytest.raises(odtk.OdtkError, match="another job"):
        quick(iters=1)


def test_a_file_that_is_no_checkpoint_is_not_overwritten(quick, tmp_path):
    (tmp_path / "m.pth").write_text("my notes")
    with pytest.raises(odtk.OdtkError, match="not a checkpoint"):
        quick(iters=1)
    assert (tmp_path / "m.pth").read_text() == "my notes"


def test_other_classes_need_fine_tuning_which_keeps_the_features(quick, cars_model, tmp_path):
    other = {"annotations": write_dataset(tmp_path, squares, 3, 0), "images": tmp_path / "images"}
    shutil.copy(cars_model, tmp_path / "m.pth")
    with pytest.raises(odtk.OdtkError, match=r"other classes.*fine_tune"):
        quick(iters=1, **other)
    old = load_checkpoint(cars_model)
    new = load_checkpoint(
        quick(iters=1, lr=1e-9, fine_tune=cars_model, backbone_weights="imagenet", override=True, **other).model
    )
    assert (new.spec.names, new.spec.heading) == (squares.names, False)
    torch.testing.assert_close(new.weights["laterals.0.0.weight"], old.weights["laterals.0.0.weight"])
    torch.testing.assert_close(new.weights["outputs.0.weight"][1:], old.weights["outputs.0.weight"][2:10])


def test_fine_tuning_keeps_the_scores_and_gives_a_class_to_one_output_only(quick, cars, cars_model, write_labels):
    def repeat_a_name(labels):
        labels["categories"].append({"id": 9, "name": "car"})
        labels["annotations"][0]["category_id"] = 9

    settings = {"fine_tune": cars_model, "backbone_weights": "imagenet", "iters": 1, "lr": 1e-9}
    new = load_checkpoint(quick(annotations=write_labels(cars.val, "a.json", 1, repeat_a_name), **settings).model)
    old_rows, rows = load_checkpoint(cars_model).weights["outputs.0.weight"], new.weights["outputs.0.weight"]
    torch.testing.assert_close(rows[:2], old_rows[:2])
    assert not any(torch.allclose(row, old_rows[0], atol=1e-4) for row in rows[2:])


def test_plain_boxes_train_an_axis_aligned_model(quick, cars, tmp_path):
    labels = json.loads(cars.val.read_text())
    labels["annotations"] = [
        {key: a[key] for key in ("image_id", "category_id")} | {"bbox": a["bbox"][:4]} for a in labels["annotations"]
    ]
    (tmp_path / "plain.json").write_text(json.dumps(labels))
    detector = odtk.Detector.load(quick(iters=2, annotations=tmp_path / "plain.json").model, score_threshold=0)
    found = detector(np.zeros((64, 64, 3), np.uint8))
    assert len(found) and not found.boxes[:, 4].any()
    with pytest.raises(odtk.OdtkError, match="no angles or outlines"):
        quick(iters=2, annotations=tmp_path / "plain.json", rotated_bbox=True, override=True)


def test_deep_multi_band_images_reach_the_model_intact(quick, tmp_path):
    pixels = np.random.default_rng(0).integers(300, 4000, (64, 64, 6), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="minisblack", planarconfig="contig")
    boxes = [{"image_id": 1, "category_id": 0, "bbox": [9, 9, 30, 15, 0]}]
    (tmp_path / "a.json").write_text(json.dumps({"images": [{"id": 1, "file_name": "a.tif"}], "annotations": boxes}))
    detector = odtk.Detector.load(
        quick(iters=2, images=tmp_path, annotations=tmp_path / "a.json").model, score_threshold=0
    )
    assert (detector.spec.input.dtype, detector.spec.input.mean) == ("uint16", pytest.approx(pixels.mean((0, 1))))
    assert len(detector(tmp_path / "a.tif"))
    with pytest.raises(odtk.OdtkError, match=r"3 band.* uint8, but the model takes 6 of uint16"):
        detector(np.zeros((64, 64, 3), np.uint8))


def test_a_yolo_data_set_trains_on_its_train_split_and_validates_on_its_val(quick, data, caplog):
    folder = data / "formats" / "yolo-obb-roboflow"
    quick(iters=1, images=folder, annotations=folder / "obb.yaml")
    assert "Data: 6 images" in caplog.text
    assert "2 to validate on" in caplog.text


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda labels, _: labels["annotations"][3]["bbox"].__setitem__(2, -4), "labels.json"),
        (lambda labels, _: labels["annotations"][3].update(category_id=77), "77"),
        (lambda labels, _: labels.update(annotations=[]), "no objects"),
        (
            lambda labels, _: [a.update(bbox=[999, 9, 9, 9, 0], segmentation=[]) for a in labels["annotations"]],
            "outside",
        ),
        (lambda labels, _: labels["images"][0].update(width=999), "1-00000.jpg"),
        (lambda _, images: (images / "1-00002.jpg").unlink(), "1-00002.jpg"),
        (lambda _, images: (images / "1-00002.jpg").write_bytes(b"\xff\xd8\xff"), "1-00002.jpg"),
    ],
    ids=["negative size", "unknown id", "no objects", "outside", "wrong size", "missing image", "broken image"],
)
def test_a_fault_in_the_data_is_one_message_before_training(cli, cars, tmp_path, fault, message):
    labels, images = json.loads(cars.val.read_text()), shutil.copytree(cars.images, tmp_path / "images")
    fault(labels, images)
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    flags = "--images", images, "--annotations", tmp_path / "labels.json", "--iters", 1, *QUICK_FLAGS
    code, _, errors = cli("train", tmp_path / "m.pth", *flags)
    assert (code, errors.count("\n"), message in errors) == (1, 1, True), errors
    assert not (tmp_path / "m.pth").exists()


def test_crops_grow_and_a_resumed_run_knows_it(quick, monkeypatch):
    sides, step = [], Learner.step

    def noting(self, batch, *arguments):
        sides.append(batch.pixels.shape[1])
        return step(self, batch, *arguments)

    monkeypatch.setattr(Learner, "step", noting)
    quick(iters=4, crop=None)
    quick(iters=5, crop=None)
    assert sides == [160, 160, 160, 256, 256]
