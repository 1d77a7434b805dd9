"""IoU, assignment and NMS: checks the input and hands it to the CPU or GPU kernels."""

from typing import Any

import numpy as np

from odtk.geometry.arrays import Array, floats, like, namespace, to_numpy


def _run(name: str, a: Array, b: Array, over: str) -> Array:
    a, b = floats(a, "a", ("N", 5)), floats(b, "b", ("M", 5))
    if namespace(a) is not np and (a.requires_grad or b.requires_grad):
        from odtk.geometry.tensors import broadcast_iou

        return broadcast_iou(a[:, None] if name == "matrix" else a, b, over=over)
    from odtk.geometry import cpu

    x, y = to_numpy(a), to_numpy(b)
    dtype = np.result_type(x, y)
    return like(getattr(cpu, name)(x.astype(dtype), y.astype(dtype), over == "union"), a)


def box_iou(a: Array, b: Array, *, over: str = "union") -> Array:
    return _run("matrix", a, b, over)


def paired_iou(a: Array, b: Array, *, over: str = "union") -> Array:
    return _run("paired", a, b, over)


def best_matches(anchors: Array, boxes: Array) -> tuple[Array, ...]:
    iou = to_numpy(box_iou(anchors, boxes))
    rows, columns = np.pad(iou, ((0, 0), (0, 1))), np.pad(iou, ((0, 1), (0, 0)))
    return tuple(like(x, anchors) for x in (rows.max(1), rows.argmax(1), columns.max(0), columns.argmax(0)))


def nms(boxes: Array, scores: Array, iou_threshold: float, labels: Array | None = None) -> Array:
    boxes = floats(boxes, "boxes", ("N", 5))
    rows, order, kept = to_numpy(boxes), np.argsort(-to_numpy(floats(scores, "scores")), kind="stable"), []
    group = np.zeros(len(rows)) if labels is None else to_numpy(floats(labels, "labels"))
    while len(order):
        kept.append(order[0])
        over = box_iou(rows[order[:1]], rows[order[1:]])[0] > iou_threshold
        order = order[1:][~(over & (group[order[1:]] == group[order[0]]))]
    return like(np.array(kept, np.int64), boxes)


def batched_nms(boxes: Array, scores: Array, iou_threshold: float, labels: Array | None = None) -> list[Array]:
    return [nms(boxes[i], scores[i], iou_threshold, None if labels is None else labels[i]) for i in range(len(boxes))]


def polygon_iou(a: Array, b: Array) -> Any:
    raise NotImplementedError
