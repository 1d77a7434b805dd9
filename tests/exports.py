"""What the deployment tests share."""

import os
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

import odtk
from odtk.deploy import export
from odtk.models.checkpoint import load_checkpoint, save_checkpoint

ROOT = Path(__file__).parents[1]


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
def reference(model):
    return odtk.Detector.load(model, device="cpu", full_precision=True, score_threshold=0.05)


def with_input(model, path, **fields):
    """The same weights, with other fields in their `InputSpec`."""
    checkpoint = load_checkpoint(model)
    spec = structs.replace(checkpoint.spec, input=structs.replace(checkpoint.spec.input, **fields))
    save_checkpoint(replace(checkpoint, spec=spec, training=None), path)
    return path


def assert_same(found, wanted):
    """The same objects to within rounding, in any order among equal scores."""
    assert len(found) == len(wanted) > 0
    order = np.abs(wanted.boxes[:, None, :4] - found.boxes[:, :4]).sum(2) + 99 * (
        wanted.labels[:, None] != found.labels
    )
    found = found[order.argmin(1)]
    np.testing.assert_allclose(found.boxes[:, :4], wanted.boxes[:, :4], rtol=1e-3, atol=0.02)
    np.testing.assert_allclose(np.cos(found.boxes[:, 4] - wanted.boxes[:, 4]), 1, atol=1e-4)
    np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-3)
    assert found.labels.tolist() == wanted.labels.tolist()


def assert_alike(found, wanted, iou=0.85):
    """Nearly all confident objects are found again, as when precision or pixels differ a little."""
    wanted = wanted[wanted.scores > np.median(wanted.scores)]
    assert len(wanted) > 3
    assert np.mean(odtk.box_iou(wanted.boxes, found.boxes).max(1) > iou) >= 0.8
