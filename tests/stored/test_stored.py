"""Files that earlier releases wrote must keep opening. Never regenerate these samples: add new ones beside them.

The samples are of a miniature network, trained on generated car parks.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import odtk
from odtk.detections import Category
from odtk.images import read_image
from odtk.models.family import family_of
from odtk.models.network import build_body
from odtk.spec import InputSpec, ModelSpec

HERE = Path(__file__).parent


def answers():
    return json.loads((HERE / "answers.json").read_text())


def layout(arch):
    body = build_body(ModelSpec(arch, (family_of(arch).default_backbone,), (Category(1, "a"),), InputSpec((64, 64))))
    return hashlib.sha256(str([(k, list(v.shape)) for k, v in body.state_dict().items()]).encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", ["checkpoint-1.pth", "checkpoint-1-voting.pth", "export-1.onnx"])
def test_a_stored_model_gives_the_same_boxes(name):
    detector = odtk.Detector.load(HERE / name, device="cpu", score_threshold=0.25, full_precision=name.endswith("pth"))
    found = detector(HERE / "picture.png")
    assert (list(found.names), found.heading) == (answers()["names"], True)
    rows = answers()["voted_rows" if "voting" in name else "rows"]
    np.testing.assert_allclose(np.c_[found.boxes, found.scores, found.labels], rows, atol=5e-3)


def test_a_stored_resolution_brings_a_larger_photo_back():
    detector = odtk.Detector.load(
        HERE / "checkpoint-1-resolution.pth", device="cpu", score_threshold=0.25, full_precision=True
    )
    found = detector(read_image(HERE / "picture.png").repeat(4, 0).repeat(4, 1)).scaled(1 / 4)
    np.testing.assert_allclose(np.c_[found.boxes, found.scores, found.labels], answers()["voted_rows"], atol=5e-3)


@pytest.mark.parametrize("arch", ["small", "large"])
def test_the_layers_are_those_that_stored_checkpoints_resume_into(arch):
    assert layout(arch) == answers()["layouts"][arch], "a change of layers needs a new version and a migration"
