from pathlib import Path

import numpy as np
import pytest
import torch

import odtk
from odtk.training import TrainingSettings


@pytest.mark.parametrize(
    ("name", "given", "wanted"),
    [
        ("resize", 512.0, 512),
        ("max_size", np.int64(800), 800),
        ("absolute_angle", 1, True),
        ("scale", np.float32(0.5), 0.5),
        ("minutes", 2, 2.0),
        ("jitter", [np.float64(100), 200], (100, 200)),
        ("backbone", "resnet18", ("resnet18",)),
        ("milestones", None, ()),
        ("backbone_weights", Path("a.bin"), "a.bin"),
        ("fine_tune", "\udcff.pth", Path("\udcff.pth")),
        ("device", torch.device("cpu"), "cpu"),
    ],
)
def test_a_value_becomes_its_settings_type(name, given, wanted):
    assert repr(getattr(TrainingSettings(annotations="a.json", **{name: given}), name)) == repr(wanted)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("resize", 512.5), ("iters", True), ("absolute_angle", 2), ("override", "maybe"), ("jitter", (1, 2, 3))],
        *[("augment", "sideways"), ("angle_encoding", "degrees"), ("logdir", 3), ("seed", -1), ("seed", 2**64)],
        *[
            ("augment_hue", 400),
            ("scale", 1e-9),
            ("post_metrics", "127.0.0.1:8086"),
            ("post_metrics", "file:///metrics"),
        ],
    ],
)
def test_a_bad_value_is_refused_by_its_keyword_before_any_work(tmp_path, name, value):
    with pytest.raises(odtk.OdtkError, match=f"^`?{name}"):
        odtk.train(tmp_path / "m.pth", annotations="missing.json", **{name: value})


def test_a_model_trained_with_loosely_typed_values_opens(quick):
    spec = odtk.Detector.load(quick(iters=1.0, resize=64.0, absolute_angle=1).model).spec
    assert (spec.input.resize, spec.heading) == (64, True)
