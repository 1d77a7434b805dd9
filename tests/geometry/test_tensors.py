import numpy as np
import pytest
import torch

from odtk.geometry import box_iou, paired_iou
from odtk.geometry.tensors import broadcast_iou
from tests.geometry.samples import scattered


def pairs(count, span=40):
    rng = np.random.default_rng(0)
    return [torch.tensor(scattered(rng, count, span)) for _ in range(2)]


@pytest.mark.parametrize("over", ["union", "first"])
@pytest.mark.parametrize("angle", [None, 0, 0.3, np.pi / 2])
def test_gradients_match_finite_differences(over, angle):
    """Also for parallel and perpendicular edges, where the formula's reciprocals are guarded."""
    a, b = pairs(200)
    if angle is not None:
        a[:, 4], b[:, 4] = angle % (np.pi / 2), angle
    both = torch.cat([a, b], 1).requires_grad_()
    [found] = torch.autograd.grad(paired_iou(both[:, :5], both[:, 5:], over=over).sum(), both)
    for k, step in enumerate(np.eye(10) * 1e-6):
        above, below = (paired_iou(*np.split(both.detach().numpy() + s, 2, 1), over=over) for s in (step, -step))
        np.testing.assert_allclose(found[:, k], (above - below) / 2e-6, rtol=0, atol=1e-5)

    single = both.detach().float().requires_grad_()
    paired_iou(single[:, :5], single[:, 5:], over=over).sum().backward()
    np.testing.assert_allclose(single.grad, found, rtol=0, atol=1e-3)


def test_the_matrix_has_the_gradient_of_its_pairs():
    a, b = (each.requires_grad_() for each in pairs(12, 120))
    found = torch.autograd.grad(box_iou(a, b).square().sum(), (a, b))
    torch.testing.assert_close(found, torch.autograd.grad(broadcast_iou(a[:, None], b).square().sum(), (a, b)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("theta", [0, 1e-20, 1e-7, 0.5, np.pi / 2])
def test_gradients_stay_small_for_identical_touching_and_empty_boxes(dtype, theta):
    shapes = [[0, 0, 4, 2], [4, 0, 4, 2], [4, 2, 4, 2], [1, 0, 2, 2], [0, 0, 0, 2], [0, 0, 0, 0], [6e4, 0, 4, 2]]
    boxes = torch.tensor([[*shape, theta] for shape in shapes] + [[0, 0, 4, 2, 0]], dtype=dtype)
    a, b = boxes.repeat_interleave(8, 0).requires_grad_(), boxes.repeat(8, 1).requires_grad_()
    for over in ("union", "first"):
        assert torch.cat(torch.autograd.grad(paired_iou(a, b, over=over).sum(), (a, b))).abs().max() < 10


def test_compiles_as_one_graph():
    a, b = pairs(5)
    torch.testing.assert_close(
        torch.compile(broadcast_iou, fullgraph=True, backend="eager")(a[:, None], b), box_iou(a, b)
    )


@pytest.mark.gpu
def test_is_captured_in_a_cuda_graph():
    a, b = (each.float().cuda() for each in pairs(50))
    broadcast_iou(a, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        iou = broadcast_iou(a, b)
    a[:, 4] += 1
    graph.replay()
    torch.testing.assert_close(iou, paired_iou(a, b))


@pytest.mark.gpu
def test_compiles_for_the_gpu():
    a, b = (each.float().cuda() for each in pairs(50))
    torch.testing.assert_close(torch.compile(broadcast_iou, fullgraph=True)(a, b), paired_iou(a, b))
