"""IoU and NMS against the fastest of torchvision and powerboxes: `python -m benchmarks.geometry [--chart FILE]`.

Every library gets the same boxes, ready in its own form, through its public functions and with all the threads it
wants. powerboxes takes only float64, so odtk is timed in both precisions. It has no wheel for Python 3.14,
so it is left out unless you have built it, with Rust and `pip install powerboxes`.
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torchvision import ops

from benchmarks import geometry_gpu
from benchmarks.geometry_boxes import anchors, clustered, in_degrees, scattered
from benchmarks.geometry_gpu import Row
from benchmarks.timing import duration, print_table, process_seconds, processor, seconds
from odtk import geometry
from odtk.geometry.overlap import overlap
from odtk.geometry.tensors import broadcast_iou

powerboxes = import_module("powerboxes") if find_spec("powerboxes") else None
timed = partial(seconds, budget=0.2)


def torchvision_iou(a: np.ndarray, b: np.ndarray) -> Callable[[], torch.Tensor]:
    """Its C++ kernel runs on one core."""
    return partial(ops.box_iou, *(torch.from_numpy(geometry.to_torchvision(each)) for each in (a, b)), fmt="cxcywhr")


def race(name: str, ours: Callable[..., object], inputs: tuple, peers: dict[str, Callable]) -> Row:
    single, double = (timed(partial(ours, *(each.astype(kind) for each in inputs))) for kind in ("f4", "f8"))
    fastest, peer = min((seconds(work, budget=0.2, at_least=1), peer) for peer, work in peers.items())
    times = f"{duration(single)} / {duration(double)}"
    return name, times, f"{duration(fastest)} {peer}", f"{fastest / single:.1f}× / {fastest / double:.1f}×"


def iou_row(name: str, rows: int, columns: int, span: float) -> Row:
    a, b = scattered(rows, span, 0), scattered(columns, span, 1)
    peers, iou = {"torchvision": torchvision_iou(a, b)}, geometry.box_iou(a, b)
    assert np.abs(iou - peers["torchvision"]().numpy()).mean() < 1e-5
    if powerboxes:
        peers["powerboxes"] = partial(powerboxes.rotated_iou_distance, in_degrees(a), in_degrees(b))
        peers["powerboxes, parallel"] = partial(powerboxes.parallel_rotated_iou_distance, in_degrees(a), in_degrees(b))
        assert np.abs(iou - (1 - peers["powerboxes"]())).mean() < 1e-5
    name = f"IoU {rows} × {columns:,}, {name} ({(iou > 0).mean():.0%} overlap)"
    return race(name, geometry.box_iou, (a, b), peers)


def nms_row(count: int) -> Row:
    """torchvision has no rotated NMS."""
    boxes, scores = clustered(count)
    if not powerboxes:
        return f"NMS of {count:,}", duration(timed(partial(geometry.nms, boxes, scores, 0.5))), "", ""
    theirs = in_degrees(boxes), scores.astype(np.float64), 0.5, 0.0
    peers = {"powerboxes, R-tree": partial(powerboxes.rtree_rotated_nms, *theirs)}
    if count <= 5000:  # quadratic, and far behind the R-tree beyond this
        peers["powerboxes"] = partial(powerboxes.rotated_nms, *theirs)
    assert len(set(geometry.nms(boxes, scores, 0.5)) ^ set(peers["powerboxes, R-tree"]())) <= count // 1000
    return race(f"NMS of {count:,}", partial(geometry.nms, iou_threshold=0.5), (boxes, scores), peers)


def scoring_row() -> Row:
    name = "Scoring 100,000 detections"
    try:
        ours, peer = import_module("benchmarks.scoring").measure()
    except ImportError as error:
        return name, f"not measured: no {error.name}", "", ""
    return name, duration(ours), f"{duration(peer)} hotcoco", f"{peer / ours:.1f}×"


def cpu_rows() -> Iterator[Row]:
    yield iou_row("crowded", 20, 900, 120)
    yield iou_row("crowded", 400, 2500, 120)
    yield iou_row("a scene", 400, 2500, 1250)
    yield nms_row(5000)
    yield nms_row(100_000)
    yield scoring_row()
    first_call = [sys.executable, "-c", "import odtk; odtk.box_iou([[0, 0, 4, 2, 0]], [[0, 0, 4, 2, 1]])"]
    yield "First call: the whole process, cache warm", duration(process_seconds(first_call)), "", ""
    matching = timed(partial(geometry.best_matches, anchors(500_000), scattered(200, 1090, 0)))
    yield "Best matches, 500,000 anchors × 200", duration(matching), "", ""
    fitting = timed(partial(geometry.from_corners, geometry.to_corners(scattered(1_000_000, 1000, 0))))
    yield "from_corners, 1,000,000 quadrilaterals", duration(fitting), "", ""


def python_iou(a: np.ndarray, b: np.ndarray) -> list[list[float]]:
    """odtk's formula, run by the interpreter."""
    rows, columns = ([(*box[:4], math.cos(box[4]), math.sin(box[4])) for box in each.tolist()] for each in (a, b))
    return [[overlap(*row, *column, True) for column in columns] for row in rows]


def draw_chart(times: dict[str, float | None], hardware: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 2.6), dpi=100, layout="constrained")
    axes = figure.subplots()
    colours = ["#1f77b4" if name.startswith("odtk") else "#999999" for name in times]
    bars = axes.barh(list(times), [value or 1e-6 for value in times.values()], color=colours, log=True)
    axes.bar_label(bars, [duration(value) if value else "not measured" for value in times.values()], padding=4)
    axes.set(xlim=(1e-6, 1), xlabel="seconds")
    axes.set_title(f"Exact IoU of 20 boxes × 900 anchors\n{hardware}", fontsize=10)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, default=Path("iou.png"), help="where to draw the chart")
    chart = parser.parse_args().chart
    has_gpu = torch.cuda.is_available()
    hardware = processor() + (f", {torch.cuda.get_device_name()}" if has_gpu else "")

    table = list(cpu_rows())
    a, b = scattered(20, 120, 0), scattered(900, 120, 1)
    cpp, on_gpu = timed(torchvision_iou(a, b)), geometry_gpu.small_iou_seconds(a, b) if has_gpu else None
    times = {
        "Pure Python": timed(partial(python_iou, a, b)),
        "PyTorch operations, CPU": timed(partial(broadcast_iou, torch.from_numpy(a)[:, None], torch.from_numpy(b))),
        "C++ (torchvision)": cpp,
        "odtk, CPU": timed(partial(geometry.box_iou, a, b)),
        "odtk, GPU kernel": on_gpu,
    }
    if on_gpu:
        table += geometry_gpu.rows(on_gpu, cpp)
    print(hardware, end="\n\n")
    print_table(["Work", "odtk (float32 / float64)", "Fastest peer", "Speed-up"], table)
    draw_chart(times, hardware, chart)
    print(f"\nThe chart is in {chart}")


if __name__ == "__main__":
    main()
