from dataclasses import replace

import numpy as np
import pytest
import torch
from msgspec import structs

import odtk
from odtk.inference.runtimes.torch import CALLS_BEFORE_GRAPH, TorchRuntime
from odtk.models.checkpoint import load_checkpoint
from odtk.models.postprocess import logit_of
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
    assert checkpoint.layers
    plain = TorchRuntime(replace(checkpoint, layers=None), "cpu", full_precision=True)(scenes, 0.05)
    assert_same_objects(TorchRuntime(checkpoint, "cpu", full_precision=True)(scenes, 0.05), plain, 0.9999, 1e-4)
    assert_same_objects(TorchRuntime(checkpoint, "cpu")(scenes, 0.05), plain, 0.97, 0.08)


def test_there_is_no_cap_on_objects(cars_model, scenes):
    checkpoint = load_checkpoint(cars_model)
    loose = replace(checkpoint, spec=structs.replace(checkpoint.spec, nms_iou=1.0))
    (found,) = TorchRuntime(loose, "cpu")(scenes[:1], 0.0)
    assert len(found) == 2 * (40 * 40 + 20 * 20 + 10 * 10)


@pytest.mark.parametrize(("capacity", "fits"), [(4096, True), (8, False)])
@torch.inference_mode()
def test_the_fixed_shape_path_of_a_cuda_graph_gives_the_same_objects(cars_model, scenes, monkeypatch, capacity, fits):
    """On the CPU, with its NMS in place of the Triton kernel, which has tests of its own."""
    cuda_graph = pytest.importorskip("odtk.inference.runtimes.cuda_graph", reason="needs Triton")

    def nms_mask(boxes, labels, counts, iou_threshold):
        mask = torch.zeros(labels.shape, dtype=torch.bool)
        for image, count in enumerate(counts.tolist()):
            mask[image, odtk.nms(boxes[image, :count], -np.arange(count), iou_threshold, labels[image, :count])] = True
        return mask

    monkeypatch.setattr(cuda_graph, "nms_mask", nms_mask)
    monkeypatch.setattr(cuda_graph, "_capacity", lambda _: capacity)
    runtime = TorchRuntime(load_checkpoint(cars_model), "cpu", full_precision=True)
    rows = cuda_graph.fixed_shape_rows(runtime.outputs(torch.from_numpy(scenes)), runtime.network, logit_of(0.3))
    found = cuda_graph.read_rows(rows.numpy(), runtime.network, logit_of(0.3))
    assert (found is not None) == fits
    if fits:
        for image, wanted in zip(found, runtime(scenes, 0.3), strict=True):
            np.testing.assert_allclose(np.c_[*image], np.c_[wanted.boxes, wanted.scores, wanted.labels], atol=1e-4)


@pytest.mark.gpu
def test_no_graph_is_recorded_when_they_are_off(cars_model, scenes):
    runtime = TorchRuntime(load_checkpoint(cars_model), "cuda", cuda_graphs=False)
    for _ in range(CALLS_BEFORE_GRAPH + 1):
        runtime(scenes, 0.05)
    assert not runtime._graphs


@pytest.mark.gpu
@pytest.mark.parametrize("threshold", [0.05, 1e-6], ids=["within the graph's capacity", "past it"])
@pytest.mark.parametrize("full_precision", [False, True])
def test_the_gpu_answers_as_the_cpu_before_and_after_recording_a_graph(cars_model, scenes, threshold, full_precision):
    checkpoint = load_checkpoint(cars_model)
    cpu, gpu = TorchRuntime(checkpoint, "cpu", full_precision=True), TorchRuntime(checkpoint, "cuda", full_precision)
    for call in range(CALLS_BEFORE_GRAPH + 2):
        pixels = np.roll(scenes, 8 * call, 2)
        found, wanted = gpu(pixels, threshold), cpu(pixels, threshold)
        assert_same_objects(found, wanted, *((0.9999, 1e-3) if full_precision else (0.99, 0.02)))
        assert len(found[0]) == pytest.approx(len(wanted[0]), rel=0.1)
    assert len(gpu._graphs) == 1
    assert torch.cuda.memory_allocated() > 0
