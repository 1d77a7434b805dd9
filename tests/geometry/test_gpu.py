"""The Triton kernels against the CPU's answers: on a GPU where there is one, and always in Triton's interpreter."""

import numpy as np
import pytest
import torch

from odtk import OdtkError
from odtk.geometry import best_matches, box_iou, nms, nms_batch, ops, paired_iou
from tests.geometry.samples import clustered, scattered
from tests.triton_checks import INTERPRETED, compile_instead_of_launching

gpu = pytest.importorskip("odtk.geometry.gpu", reason="needs Triton")
SCALE = 1 if INTERPRETED else 20


@pytest.fixture(params=["interpreted"] if INTERPRETED else [pytest.param("cuda", marks=pytest.mark.gpu)])
def to_device(request, monkeypatch):
    """Makes an array into a tensor that the Triton kernels will get."""
    if INTERPRETED:
        monkeypatch.setattr(ops, "_on_gpu", torch.is_tensor)
    return lambda array: torch.tensor(array, device="cpu" if INTERPRETED else "cuda")


def test_every_kernel_compiles_for_a_gpu(monkeypatch):
    built, boxes = compile_instead_of_launching(monkeypatch), torch.ones(64, 5)
    monkeypatch.setattr(ops, "_on_gpu", torch.is_tensor)
    monkeypatch.setattr("odtk.geometry._kernels.gpu_nms._CHUNK_BLOCKS", 1)
    box_iou(boxes, boxes), best_matches(boxes, boxes), paired_iou(boxes, boxes)
    nms(boxes, boxes[:, 0], 0.5, boxes[:, 0].long())
    nms_kernels = {"_to_columns", "_find_suppressors", "_decide", "_suppress_later", "_collect_kept"}
    assert set(built) == {"_all_pairs", "_row_by_row", *nms_kernels}


@pytest.mark.parametrize(
    ("rows", "columns", "dtype", "over"),
    [
        (2 * SCALE, 70 * SCALE**2, np.float32, "union"),
        (50 * SCALE, 3, np.float64, "first"),
        (1, 1, np.float32, "union"),
    ],
)
def test_matrix(to_device, rows, columns, dtype, over):
    rng = np.random.default_rng(0)
    a, b = scattered(rng, rows, 150).astype(dtype), scattered(rng, columns, 150).astype(dtype)
    expected, found = box_iou(a, b, over=over), box_iou(to_device(a), to_device(b), over=over).cpu().numpy()
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, rtol=0, atol=100 * np.finfo(dtype).eps)


def test_paired_in_half_precision_and_strided(to_device):
    boxes = scattered(np.random.default_rng(1), 150 * SCALE, 60).astype(np.float16)
    found = paired_iou(to_device(boxes)[::2], to_device(boxes)[1::2])
    np.testing.assert_allclose(found.cpu(), paired_iou(boxes[::2], boxes[1::2]), atol=1e-5)
    same = paired_iou(to_device(boxes), to_device(boxes))
    assert 1 - 1e-5 < same.min() <= same.max() <= 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_best_matches_with_ties_and_a_box_that_overlaps_nothing(to_device, dtype):
    rng = np.random.default_rng(2)
    anchors = np.tile(scattered(rng, 100 * SCALE, 300), (2, 1)).astype(dtype)
    boxes = np.r_[[[9e3, 9e3, 5, 5, 0]], np.tile(scattered(rng, 2 * SCALE, 300), (2, 1))].astype(dtype)
    for found, expected in zip(
        best_matches(to_device(anchors), to_device(boxes)), best_matches(anchors, boxes), strict=True
    ):
        assert found.cpu().numpy().dtype == expected.dtype
        np.testing.assert_allclose(found.cpu(), expected, rtol=0, atol=1e-5 if dtype is np.float32 else 1e-11)


@pytest.mark.parametrize(("count", "classes"), [(70, 1), (45 * SCALE**2, 3)])
def test_nms_with_tied_scores(to_device, count, classes):
    rng = np.random.default_rng(3)
    boxes, scores, labels = clustered(rng, count), rng.integers(20, size=count) / 20, rng.integers(classes, size=count)
    found = nms(to_device(boxes), to_device(scores), 0.4, to_device(labels) if classes > 1 else None)
    assert found.tolist() == nms(boxes, scores, 0.4, labels).tolist()


def test_nms_over_a_batch_and_many_chunks(to_device, monkeypatch):
    monkeypatch.setattr("odtk.geometry._kernels.gpu_nms._CHUNK_BLOCKS", 1 if INTERPRETED else 8)
    rng, count = np.random.default_rng(4), 40 * SCALE
    boxes = np.stack([clustered(rng, count, 20), clustered(rng, count, 10)]).astype(np.float32)
    scores, labels = rng.random((2, count)), rng.integers(2, size=(2, count))
    found = nms_batch(to_device(boxes), to_device(scores), 0.3, to_device(labels))
    assert [each.tolist() for each in found] == [each.tolist() for each in nms_batch(boxes, scores, 0.3, labels)]


def test_nms_follows_a_chain_in_which_each_box_overlaps_the_next(to_device):
    steps = np.arange(40.0 * SCALE**2)
    boxes = np.c_[steps, np.zeros((len(steps), 4))] + [0, 0, 2, 2, 0]
    assert nms(to_device(boxes), to_device(-steps), 0.2).tolist() == list(range(0, len(steps), 2))


def padded(seed, counts, size):
    """Ranked boxes followed by NaN, their labels, and the mask that NMS should give."""
    rng = np.random.default_rng(seed)
    boxes, labels = np.full((len(counts), size, 5), np.nan, np.float32), rng.integers(2, size=(len(counts), size))
    expected = np.zeros(labels.shape, bool)
    for image, count in enumerate(counts):
        boxes[image, :count] = clustered(rng, count)
        expected[image, nms(boxes[image, :count], -np.arange(count), 0.3, labels[image, :count])] = True
    return boxes, labels, expected


def test_nms_mask_ignores_rows_past_the_count(to_device):
    counts = [0, 37 * SCALE, 5]
    boxes, labels, expected = padded(5, counts, 50 * SCALE)
    assert (gpu.nms_mask(to_device(boxes), to_device(labels), to_device(counts), 0.3).cpu().numpy() == expected).all()


def test_empty_input(to_device):
    none, some = to_device(np.zeros((0, 5), np.float32)), to_device(np.ones((2, 5), np.float32))
    assert (box_iou(none, some).shape, box_iou(some, none).shape, paired_iou(none, none).shape) == (
        (0, 2),
        (2, 0),
        (0,),
    )
    assert [each.tolist() for each in best_matches(some, none)] == [[0, 0], [0, 0], [], []]
    assert [each.tolist() for each in best_matches(none, some)] == [[], [], [0, 0], [0, 0]]
    assert nms(none, none[:, 0], 0.5).tolist() == []


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_bad_input_is_named(to_device):
    good, bad = to_device(np.ones((2, 5), np.float32)), to_device(np.float32([[1, 1, 1, 1, 1], [1, 1, 1, 1, np.nan]]))
    for function, first, second in ((box_iou, good, bad), (box_iou, bad, good), (paired_iou, good, bad)):
        with pytest.raises(OdtkError, match=r"[ab]\[1\] is .*nan"):
            function(first, second)
    with pytest.raises(OdtkError, match=r"boxes\[1\]"):
        nms(bad, good[:, 0], 0.5)
    with pytest.raises(OdtkError, match=r"scores\[1\]"):
        nms(good, bad[:, 4], 0.5)


@pytest.mark.gpu
def test_a_cuda_graph_replays_on_new_input():
    def inputs(seed, counts):
        boxes, labels, expected = padded(seed, counts, 1024)
        return [torch.tensor(each, device="cuda") for each in (boxes, labels, counts)], expected

    static, _ = inputs(6, [1024, 3])
    gpu.nms_mask(*static, 0.3), box_iou(static[0][0], static[0][0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        keep, iou = gpu.nms_mask(*static, 0.3), box_iou(static[0][0], static[0][0])
    for seed, counts in enumerate([[200, 1024], [1024, 0]]):
        fresh, expected = inputs(seed, counts)
        for old, new in zip(static, fresh, strict=True):
            old.copy_(new)
        graph.replay()
        assert (keep.cpu().numpy() == expected).all()
    torch.testing.assert_close(iou, box_iou(static[0][0], static[0][0]))


@pytest.mark.gpu
def test_gradients_on_a_side_stream_equal_the_cpus():
    boxes = torch.tensor(scattered(np.random.default_rng(7), 50, 100), requires_grad=True)
    [expected] = torch.autograd.grad(box_iou(boxes[:20], boxes[20:]).sum(), boxes)
    with torch.cuda.stream(torch.cuda.Stream()):
        [found] = torch.autograd.grad(box_iou(boxes[:20].cuda(), boxes[20:].cuda()).sum(), boxes)
    torch.testing.assert_close(found, expected)
