from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec import structs

import odtk
from odtk.inference.runtimes.torch import GRAPH_AFTER, TorchRuntime
from odtk.models.checkpoint import load_checkpoint
from odtk.scenes import car_park


@pytest.fixture(scope="module")
def scenes():
    return np.stack([car_park(np.random.default_rng([7, index]))[0] for index in range(2)])


def assert_same_objects(found, wanted, iou, score):
    for a, b in zip(found, wanted, strict=True):
        a, b = a[a.scores > 0.3], b[b.scores > 0.2]
        overlaps = odtk.box_iou(a.boxes, b.boxes) * (a.labels[:, None] == b.labels)
        assert len(a) > 10
        assert np.median(overlaps.max(1)) > iou
        assert np.abs(a.scores - b.scores[overlaps.argmax(1)]).max() < score


def test_folded_and_fused_layers_answer_as_the_trained_ones(cars_model, scenes):
    checkpoint = load_checkpoint(cars_model)
    assert checkpoint.steps
    plain = TorchRuntime(replace(checkpoint, steps=None), "cpu", full_precision=True)(scenes, 0.05)
    assert_same_objects(TorchRuntime(checkpoint, "cpu", full_precision=True)(scenes, 0.05), plain, 0.9999, 1e-4)
    assert_same_objects(TorchRuntime(checkpoint, "cpu")(scenes, 0.05), plain, 0.97, 0.08)


def test_there_is_no_cap_on_objects(cars_model, scenes):
    checkpoint = load_checkpoint(cars_model)
    loose = replace(checkpoint, spec=structs.replace(checkpoint.spec, nms_iou=1.0))
    (found,) = TorchRuntime(loose, "cpu")(scenes[:1], 0.0)
    assert len(found) == 2 * (40 * 40 + 20 * 20 + 10 * 10)


@pytest.mark.gpu
@pytest.mark.parametrize("threshold", [0.05, 1e-6], ids=["within the graph's capacity", "past it"])
@pytest.mark.parametrize("full_precision", [False, True])
def test_the_gpu_answers_as_the_cpu_before_and_after_recording_a_graph(cars_model, scenes, threshold, full_precision):
    checkpoint = load_checkpoint(cars_model)
    cpu, gpu = TorchRuntime(checkpoint, "cpu", full_precision=True), TorchRuntime(checkpoint, "cuda", full_precision)
    for call in range(GRAPH_AFTER + 2):
        pixels = np.roll(scenes, 8 * call, 2)
        found, wanted = gpu(pixels, threshold), cpu(pixels, threshold)
        assert_same_objects(found, wanted, *((0.9999, 1e-3) if full_precision else (0.99, 0.02)))
        assert len(found[0]) == pytest.approx(len(wanted[0]), rel=0.1)
    assert len(gpu._graphs) == 1
    assert torch.cuda.memory_allocated() > 0
