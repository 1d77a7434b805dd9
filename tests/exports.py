"""What the deployment tests share."""

import errno
import os
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from msgspec import structs

import odtk
from odtk.deploy import export
from odtk.models.checkpoint import load_checkpoint, save_checkpoint

ROOT = Path(__file__).parents[1]
# A miniature network and its export, for tests that need no accuracy.
TINY_CHECKPOINT, TINY_EXPORT = ROOT / "tests/stored/checkpoint-1-voting.pth", ROOT / "tests/stored/export-1.onnx"


def need(present, what):
    """Skip without a tool, except in CI, where a skip would hide that nothing was tested."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need_tensorrt():
    need(find_spec("tensorrt_rtx") or find_spec("tensorrt"), "TensorRT: pip install '.[tensorrt-rtx]'")


def pictures(cars, count=4):
    return sorted(cars.images.iterdir())[:count]


@cache
def exported(model, folder):
    """The FP32 export of a checkpoint, made once a run."""
    return export(model, folder / "cars.onnx").path


@cache
def _reference_runtime(model):
    return odtk.Detector.load(model, device="cpu", full_precision=True).runtime


def reference(model, **options):
    """A new detector each time, since one that is kept remembers which scale suited earlier images."""
    return odtk.Detector(_reference_runtime(model), 0.05, **options)


def load(model, **options):
    """A detector at the lowest threshold that a default export allows."""
    return odtk.Detector.load(model, score_threshold=0.05, **options)


def contents(folder):
    """Every file under a folder, hidden ones too."""
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fill_disk_at(monkeypatch, ending):
    """Make the disk full when a file whose name ends so is written."""
    open_file = Path.open

    def failing(path, mode="r", *arguments, **options):
        if "w" in mode and path.name.endswith(ending):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open_file(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", failing)


def with_spec(model, path, **fields):
    """The same weights, with other fields in their `ModelSpec`."""
    checkpoint = load_checkpoint(model)
    save_checkpoint(replace(checkpoint, spec=structs.replace(checkpoint.spec, **fields), training=None), path)
    return path


def with_input(model, path, **fields):
    """The same weights, with other fields in their `InputSpec`."""
    return with_spec(model, path, input=structs.replace(load_checkpoint(model).spec.input, **fields))


def angles_between(found, wanted):
    return np.angle(np.exp(1j * (found.boxes[:, 4] - wanted.boxes[:, 4])))


def assert_same(found, wanted):
    """The same objects to within rounding, in any order among equal scores."""
    assert len(found) == len(wanted) > 0
    distances = np.abs(wanted.boxes[:, None, :4] - found.boxes[:, :4]).sum(2)
    order = np.where(wanted.labels[:, None] == found.labels, distances, np.inf).argmin(1)
    assert len(set(order)) == len(order)
    found = found[order]
    np.testing.assert_allclose(found.boxes[:, :4], wanted.boxes[:, :4], rtol=1e-4, atol=0.02)
    np.testing.assert_allclose(angles_between(found, wanted), 0, atol=2e-3)
    np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-3)
    assert found.labels.tolist() == wanted.labels.tolist()


class Tolerance(NamedTuple):
    missing: float  # the fraction of the confident boxes that may have no match
    iou: float  # of a match
    score: float  # the most that a match's score differs
    bias: float  # the most that centres and sides differ on average, in pixels


FP16 = Tolerance(missing=0.06, iou=0.9, score=0.02, bias=0.1)
INT8 = Tolerance(missing=0.2, iou=0.75, score=0.2, bias=0.6)


def assert_close(found, wanted, tolerance):
    """The same objects but for noise, such as that of a lower precision.

    Noise moves boxes both ways and spares no class, so a shift, a lost class or another threshold fails.
    """
    assert len(found) == pytest.approx(len(wanted), rel=tolerance.missing)
    assert found.scores.min() == pytest.approx(wanted.scores.min(), abs=0.02)
    confident = np.median(wanted.scores)
    for first, second in ((found, wanted), (wanted, found)):
        first = first[first.scores > confident]
        assert len(first) > 10
        ious = odtk.box_iou(first.boxes, second.boxes) * (first.labels[:, None] == second.labels)
        nearest = second[ious.argmax(1)]
        angles = angles_between(first, nearest)
        matches = (ious.max(1) > tolerance.iou) & (np.abs(first.scores - nearest.scores) < tolerance.score)
        matches &= np.abs(angles) < 0.3
        assert matches.mean() >= 1 - tolerance.missing
        for label in np.flatnonzero(np.bincount(first.labels) > 2):
            assert matches[first.labels == label].any()
        np.testing.assert_allclose((first.boxes - nearest.boxes)[matches, :4].mean(0), 0, atol=tolerance.bias)
        assert abs(angles[matches].mean()) < tolerance.bias / 20
