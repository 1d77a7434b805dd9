"""The GPU rows of `python -m benchmarks.geometry`."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torchvision import ops

from benchmarks.geometry_boxes import anchors, clustered, scattered
from benchmarks.timing import duration, seconds
from odtk import geometry

Row = tuple[str, str, str, str]  # work, our time, the other library's, result


def call_seconds(work: Callable[[], object]) -> float:
    """The time that a caller waits, Python and launches included."""
    return seconds(lambda: (work(), torch.cuda.synchronize()), budget=0.15)


def kernel_seconds(work: Callable[[], object], repeats: int = 20) -> float:
    """The time that the GPU is busy: calls are replayed back to back from a CUDA graph."""
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(repeats):
            work()
    return call_seconds(graph.replay) / repeats


def cuda(*arrays: np.ndarray) -> list[torch.Tensor]:
    return [torch.from_numpy(array).cuda() for array in arrays]


def small_iou_seconds(a: np.ndarray, b: np.ndarray) -> float:
    first, second = cuda(a, b)
    return kernel_seconds(lambda: geometry.box_iou(first, second), 100)


def _large_iou(name: str, a: torch.Tensor, b: torch.Tensor) -> Row:
    theirs = geometry.to_torchvision(a), geometry.to_torchvision(b)
    iou = geometry.box_iou(a, b)
    assert (iou - ops.box_iou(*theirs, fmt="cxcywhr")).abs().mean() < 1e-5
    ours = call_seconds(lambda: geometry.box_iou(a, b))
    peer = call_seconds(lambda: ops.box_iou(*theirs, fmt="cxcywhr"))
    ceiling = iou.nbytes / kernel_seconds(lambda: iou.fill_(0.5))  # the fastest that this memory can be written
    reached = (iou.nbytes + a.nbytes + b.nbytes) / kernel_seconds(lambda: geometry.box_iou(a, b))
    result = f"{peer / ours:.0f}×; kernel at {reached / ceiling:.0%} of a fill's {ceiling / 1e12:.1f} TB/s"
    return name, duration(ours), f"{duration(peer)} torchvision CUDA", result


def rows(small: float, cpp: float) -> Iterator[Row]:
    """`small` and `cpp` are the times of IoU 20 x 900 on the GPU and in torchvision on one core."""
    from odtk.geometry.gpu import nms_mask

    yield (
        "GPU: IoU 20 × 900, kernel time",
        duration(small),
        f"{duration(cpp)} torchvision, 1 core",
        f"{cpp / small:.0f}×",
    )
    boxes, grid = cuda(scattered(200, 1090, 0), anchors(500_000))
    yield _large_iou("GPU: IoU 200 × 500,000 anchors", boxes, grid)
    yield _large_iou("GPU: IoU 200 × 500,000 in random order", boxes, grid[torch.randperm(len(grid))])
    matching = call_seconds(lambda: geometry.best_matches(grid, boxes))
    yield "GPU: best matches, 500,000 anchors × 200", duration(matching), "", ""
    for count in (5000, 100_000, 1_000_000):
        inputs = cuda(*clustered(count))
        ours = call_seconds(lambda inputs=inputs: geometry.nms(*inputs, 0.5))
        yield f"GPU: NMS of {count:,}", duration(ours), "", ""
    padded = cuda(np.resize(clustered(200)[0], (1, 1024, 5)), np.zeros((1, 1024), np.int64), np.array([200]))
    yield (
        "GPU: nms_mask, 200 of 1,024 rows, kernel time",
        duration(kernel_seconds(lambda: nms_mask(*padded, 0.5))),
        "",
        "",
    )
