"""Each flag of `odtk train`, followed from the command line to the loop that acts on it."""

import json
import math
import os
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from odtk.models.checkpoint import load_checkpoint
from odtk.spec import AnchorSpec
from odtk.training.loop import TrainingLoop
from tests.nvidia_files import nvidia_fields

RETINANET = "--backbone MobileNetV2FPN"
both = pytest.mark.parametrize("model", ["--arch small", RETINANET])


@pytest.fixture
def odtk(cli, cars, write_labels, tmp_path, monkeypatch):
    """Run a command line in a folder laid out as in NVIDIA's examples. plain.json has four-number boxes."""

    def drop_angles(labels):
        for each in labels["annotations"]:
            each["bbox"] = each["bbox"][:4]

    monkeypatch.chdir(tmp_path)
    for name in ("train", "val"):
        (tmp_path / name).symlink_to(cars.images)
    write_labels(cars.train, "train.json", 4)
    write_labels(cars.val, "val.json", 2)
    write_labels(cars.val, "plain.json", 2, drop_angles)
    return lambda line: cli(*shlex.split(line))


def train_line(flags):
    flags += " --annotations train.json" * ("--annotations" not in flags)
    return f"train model.pth --images train {flags}" + " --backbone-weights random" * ("--fine-tune" not in flags)


class Ready(Exception):
    pass


@pytest.fixture
def prepare(odtk, monkeypatch):
    """Set a run up, and return its loop and first batch in place of running it."""

    def stop(loop):
        raise Ready(SimpleNamespace(**vars(loop), spec=loop.writer.spec, batch=next(loop.loader.batches(0, 0))))

    def run(flags):
        with monkeypatch.context() as patch, pytest.raises(Ready) as ready:
            patch.setattr("odtk.training.job._worker_count", lambda world: 0)
            patch.setattr(TrainingLoop, "run", stop)
            pytest.fail(odtk(train_line(flags))[2])
        return ready.value.args[0]

    return run


def test_nvidias_commands_as_typed(odtk, tmp_path):
    code, output, error = odtk(
        "train model.pth --backbone ResNet50FPN --images train/ --annotations train.json "
        "--val-images val/ --val-annotations val.json --rotated-bbox "
        "--iters 2 --resize 96 --backbone-weights random"
    )
    assert code == 0 and "2 steps" in output, error
    assert "retinanet on ResNet50FPN, rotated boxes" in error
    code, output, error = odtk("infer model.pth --images val/ --annotations val.json --output detections.json")
    assert code == 0 and "AP50" in output, error
    assert json.loads((tmp_path / "detections.json").read_text()).keys() >= {"annotations", "images", "categories"}


def test_a_retinanet_gets_nvidias_defaults(prepare):
    run = prepare("--anchor-ious 0.4 0.5")
    recipe, spec = run.recipe, run.spec
    assert (spec.arch, spec.backbones, spec.anchors) == ("retinanet", ("ResNet50FPN",), AnchorSpec())
    assert (spec.input.resize, spec.input.max_size, recipe.stages[0].augmentation.short_sides) == (
        800,
        1333,
        (640, 1024),
    )
    assert (recipe.iters, recipe.val_iters, recipe.stages[0].batch_size) == (90_000, 8000, 2 * run.learner.world.size)
    rates = [recipe.learning_rate_at(step, step / 90_000) for step in (0, 500, 1000, 59_999, 60_000, 80_000)]
    assert rates == pytest.approx([0.001, 0.0055, 0.01, 0.01, 0.001, 0.0001])
    (group,) = run.learner.optimiser.param_groups
    assert (group["momentum"], group["weight_decay"]) == (0.9, 0.0001)
    assert run.batch.pixels.shape[1] % 128 == run.batch.pixels.shape[2] % 128 == 0


def test_arch_overrules_one_of_nvidias_names(prepare):
    run = prepare("--arch small --backbone ResNet18FPN")
    assert (run.spec.arch, run.spec.anchors) == ("small", None)
    assert any(".layer4." in name for name in run.learner.weights)


def test_several_backbones_and_other_anchors(prepare):
    run = prepare(
        "--backbone ResNet18FPN MobileNetV2FPN --resize 96 --anchor-ratios 1 4 --anchor-scales 3 "
        "--anchor-angles -0.5 0.5 --angle-encoding delta --anchor-ious 0.3 0.6"
    )
    assert run.spec.anchors == AnchorSpec((1, 4), (3,), (-0.5, 0.5), "delta", (0.3, 0.6))
    assert run.learner.network(torch.as_tensor(run.batch.pixels[:1, :128, :128])).regression.shape == (
        1,
        2 * 341 * 4,
        5,
    )
    assert run.learner.step(run.batch, 0.001, 0).min() > 0


@both
def test_schedule_and_model_flags(prepare, model):
    run = prepare(
        f"{model} --iters 100 --milestones 50 80 --schedule 2 --lr 0.5 --warmup 10 --gamma 0.2 --val-iters 7 "
        "--regularization-l2 0.03 --batch 3 --classes 5 --resize 200 --max-size 150 --full-precision --with-apex "
        "--absolute-angle --val-annotations val.json"
    )
    recipe = run.recipe
    assert [recipe.learning_rate_at(step, step / 200) for step in (0, 10, 99, 100, 160)] == pytest.approx(
        [0.05, 0.5, 0.5, 0.1, 0.02]
    )
    assert (recipe.iters, recipe.val_iters, len(run.batch.pixels), run.learner.dtype) == (200, 7, 3, torch.float32)
    assert max(group["weight_decay"] for group in run.learner.optimiser.param_groups) == 0.03
    assert (len(run.spec.categories), run.spec.heading, len(run.validator.dataset)) == (5, True, 2)
    assert [run.spec.input.scale_for(100, 100), run.spec.input.scale_for(600, 100)] == [1.5, 0.25]


@pytest.fixture
def plans(prepare):
    """Many samples' 2 x 2 transforms and colour jitter, and the short sides of their images."""

    def run(flags):
        sampler = prepare(flags).loader.makers[0].sampler
        drawn = [sampler.plan(number) for number in range(300)]
        sides = sampler.sizes[[each.image for each in drawn]].min(1)
        return np.array([each.affine[:, :2] for each in drawn]), np.array([each.colour_jitter for each in drawn]), sides

    return run


def angles(linear):
    return np.degrees(np.arctan2(-linear[:, 0, 1], linear[:, 1, 1]))


@both
def test_free_rotation_jitter_and_brightness(plans, model):
    linear, colours, sides = plans(
        f"{model} --augment-free-rotate -30 -10 --jitter 100 140 --augment-brightness 0.3 --augment-contrast 0 "
        "--augment-hue 0 --augment-saturation 0"
    )
    determinants = np.linalg.det(linear)
    assert [angles(linear).min(), angles(linear).max()] == pytest.approx([-30, -10], abs=1)
    assert np.percentile(np.sqrt(np.abs(determinants)) * sides, [0, 100]) == pytest.approx([100, 140], abs=1)
    assert 0.4 < np.mean(determinants < 0) < 0.6
    assert colours[:, 0, 0].std() == pytest.approx(0.3, rel=0.2)
    np.testing.assert_allclose(colours, np.eye(3, 4) * colours[:, :1, :1], atol=1e-9)


@both
def test_right_angles_and_colour(plans, model):
    linear, colours, _ = plans(
        f"{model} --annotations plain.json --resize 96 --augment-rotate --augment-brightness 0 "
        "--augment-contrast 0.1 --augment-hue 0.02 --augment-saturation 0.2"
    )
    assert set(angles(linear).round() % 360) == {0, 90, 180, 270}
    values = np.linalg.eigvals(colours[..., :3])  # one for grey, and a complex pair for colour
    contrast, colour = colours[:, 0, :3].sum(1), values[np.arange(len(values)), values.imag.argmax(1)]
    hue = np.sqrt(np.mean(np.angle(colour) ** 2)) / (2 * math.pi)
    assert [contrast.std(), hue, (np.abs(colour) / contrast).std()] == pytest.approx([0.1, 0.02, 0.2], rel=0.2)


@both
def test_rotated_bbox_fits_boxes_to_outlines(prepare, model):
    for flag in ("", "--rotated-bbox"):
        run = prepare(f"{model} --annotations plain.json --resize 128 --augment-free-rotate 0 0 {flag}")
        assert run.spec.rotated == bool(flag) == bool(np.abs(np.sin(run.batch.objects.boxes[:, 4])).max() > 0.01)


@both
def test_with_dali_trains(odtk, model, monkeypatch):
    pytest.importorskip("nvidia.dali")
    monkeypatch.setattr("odtk.training.job.open_loader", None)
    code, output, error = odtk(train_line(f"{model} --with-dali --iters 2 --batch 2 --resize 96"))
    assert code == 0 and "2 steps" in output, error


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--arch small --anchor-ious 0.3 0.4", "--anchor-ious"),
        ("--arch large --anchor-ratios 1", "--anchor-ratios"),
        ("--arch small --anchor-scales 4", "--anchor-scales"),
        ("--arch small --anchor-angles 0", "--anchor-angles"),
        ("--arch small --angle-encoding delta", "--angle-encoding"),
        ("--arch small --backbone ResNet18FPN ResNet34FPN", "--backbone"),
        ("--backbone ResNet19FPN", "ResNet18FPN"),
        ("--annotations plain.json --absolute-angle", "--absolute-angle"),
        ("--annotations plain.json --anchor-angles 0", "--anchor-angles"),
        ("--anchor-ious 0.5 0.4", "--anchor-ious"),
        ("--anchor-ious 40 50", "--anchor-ious"),
        ("--arch huge", "--arch huge"),
        ("--classes 1", "--classes"),
        ("--gamma 0.5", "--gamma"),
        ("--val-images val", "--val-images"),
        ("--iters 0", "--iters"),
        ("--lr nan", "--lr"),
        ("--iters 5 --minutes 5", "--minutes"),
        ("--fine-tune a.pth --backbone-weights random", "--backbone-weights"),
        ("--device cuda:99", "--device"),
    ],
)
def test_what_cannot_apply_is_refused_by_name(odtk, tmp_path, flags, named):
    code, _, error = odtk(train_line(flags))
    assert code == 1 and named in error.splitlines()[-1]
    assert not (tmp_path / "model.pth").exists()


@pytest.mark.parametrize("was_rotated", [False, True])
def test_fine_tuning_from_nvidias_checkpoint_to_a_rotated_model(prepare, was_rotated):
    fields = nvidia_fields(["MobileNetV2FPN"], 3, was_rotated)
    torch.save(fields, "theirs.pth")
    run = prepare("--fine-tune theirs.pth --resize 96")
    assert (run.spec.arch, run.spec.rotated, run.learner.muon, run.history.iteration) == ("retinanet", True, None, 0)
    theirs = load_checkpoint("theirs.pth").weights
    fresh = {
        name[:-5]
        for name, each in run.learner.inference_weights().items()
        if "bias" in name and not each.equal(theirs[name])
    }
    assert fresh == ({"cls_head.8"} if was_rotated else {"cls_head.8", "box_head.8"})


def test_nvidias_checkpoint_resumes_at_its_step_unless_overridden_and_is_kept(odtk, prepare):
    torch.save(nvidia_fields(["MobileNetV2FPN"], 3, True), "model.pth")
    assert prepare("--override").spec.arch == "small"
    original = Path("model.pth").read_bytes()
    assert odtk(train_line("--iters 40 --resize 96"))[0] == 0
    assert prepare("--iters 42 --resize 96").history.scores[0].iteration == 40
    assert Path("model.pth").read_bytes() == original and not Path("model.original.pth").exists()
    code, output, error = odtk(train_line("--iters 42 --resize 96 --lr 1e-5 --anchor-ious 0.3 0.5"))
    assert code == 0 and "at step 40" in error and "42 steps" in output, error
    assert Path("model.original.pth").read_bytes() == original
    spec = load_checkpoint("model.pth").spec
    categories = json.loads(Path("train.json").read_text())["categories"]
    assert list(spec.names[:2]) == [each["name"] for each in categories]
    assert (len(spec.names), spec.anchors.ious) == (3, (0.3, 0.5))


@pytest.mark.parametrize("flag", ["--master 127.0.0.1:29511", "--master=127.0.0.1:29511"])
def test_master_comes_before_the_command(cli, monkeypatch, flag):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    code, output, _ = cli(*flag.split(), "train", "--help")
    assert code == 0 and "--annotations" in output
    assert (os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]) == ("127.0.0.1", "29511")


@pytest.mark.parametrize("rest", ["", "train model.pth", "127.0.0.1:0 train", ":29500 train"])
def test_a_master_without_address_and_port_is_refused(cli, rest):
    code, _, error = cli("--master", *rest.split())
    assert code == 1 and "ADDRESS:PORT" in error
