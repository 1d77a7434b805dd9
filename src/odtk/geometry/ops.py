"""IoU, assignment and NMS: checks the input and hands it to the CPU or GPU kernels."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from shutil import which
from typing import Any, Literal

import numpy as np

from odtk.errors import OdtkError
from odtk.geometry.arrays import Array, check_boxes, check_finite, floats, like, namespace, to_numpy

Over = Literal["union", "first"]


@cache
def _kernels(name: str) -> Any:
    return import_module(f"odtk.geometry._kernels.{name}")


@cache
def has_triton() -> bool:
    """Whether Triton kernels can run. Triton builds its launchers with the system's C compiler."""
    return find_spec("triton") is not None and bool(os.environ.get("CC") or which("gcc") or which("clang"))


def _on_gpu(array: Array) -> bool:
    return not isinstance(array, np.ndarray) and array.is_cuda and has_triton()


def _alike(a: Array, b: Array) -> tuple[Array, Array]:
    """Both as one kind of array, in the finer of their precisions."""
    xp = namespace(a, b)
    if xp is np:
        return (a, b) if a.dtype == b.dtype else (a.astype(np.float64, copy=False), b.astype(np.float64, copy=False))
    a, b = like(a, b) if isinstance(a, np.ndarray) else a, like(b, a) if isinstance(b, np.ndarray) else b
    if a.device != b.device:
        raise OdtkError(f"both tensors must be on one device, not on {a.device} and {b.device}")
    return (a, b) if a.dtype == b.dtype else (a.double(), b.double())


def _is_union(over: Over) -> bool:
    if over not in ("union", "first"):
        raise OdtkError(f'over must be "union" or "first", not {over!r}')
    return over == "union"


def _needs_gradient(a: Array, b: Array) -> bool:
    return not isinstance(a, np.ndarray) and (a.requires_grad or b.requires_grad) and namespace(a).is_grad_enabled()


def _differentiable_iou(a: Array, b: Array, over: Over) -> Array:
    from odtk.geometry.tensors import broadcast_iou

    return broadcast_iou(a, b, over=over)


def _measure(name: str, inputs: dict[str, Array], *options: bool) -> Any:
    """Call the function of this name in `gpu` or `cpu`. The kernels check the boxes as they read them."""
    a, b = inputs.values()
    if _on_gpu(a):
        result, valid = getattr(_kernels("gpu"), name)(a, b, *options)
    else:
        result, valid = getattr(_kernels("cpu"), name)(to_numpy(a), to_numpy(b), *options)
        result = tuple(like(each, a) for each in result) if isinstance(result, tuple) else like(result, a)
    if not valid:
        check_boxes(inputs)
    return result


def box_iou(a: Array, b: Array, *, over: Over = "union") -> Array:
    """(N, 5), (M, 5) -> (N, M): the exact IoU of every pair or, with `over="first"`, the share of `a` that `b` covers.

    Differentiable on tensors. A box of no area overlaps nothing.
    """
    a, b = _alike(floats(a, "a", ("N", 5)), floats(b, "b", ("M", 5)))
    iou = _measure("matrix", {"a": a, "b": b}, _is_union(over))
    if _needs_gradient(a, b):  # only the pairs that overlap have one
        rows, columns = iou.nonzero(as_tuple=True)
        iou[rows, columns] = _differentiable_iou(a[rows], b[columns], over)
    return iou


def paired_iou(a: Array, b: Array, *, over: Over = "union") -> Array:
    """(N, 5), (N, 5) -> (N,): as `box_iou`, for each `a[i]` with `b[i]`."""
    a = floats(a, "a", ("N", 5))
    a, b = _alike(a, floats(b, "b", (len(a), 5)))
    over_union = _is_union(over)
    if _needs_gradient(a, b):
        check_boxes({"a": a, "b": b})
        return _differentiable_iou(a, b, over)
    return _measure("paired", {"a": a, "b": b}, over_union)


def best_matches(anchors: Array, boxes: Array) -> tuple[Array, Array, Array, Array]:
    """(A, 5), (M, 5) -> each anchor's best IoU and box (A,), then each box's best IoU and anchor (M,).

    These are the maxima of `box_iou(anchors, boxes)` along each axis, without the matrix. A tie goes to the lower
    index, so whatever overlaps nothing gets IoU 0 and index 0.
    """
    anchors, boxes = _alike(floats(anchors, "anchors", ("A", 5)), floats(boxes, "boxes", ("M", 5)))
    return _measure("best_matches", {"anchors": anchors, "boxes": boxes})


def polygon_iou(a: Array, b: Array, *, over: Over = "union") -> Array:
    """(N, K, 2), (M, L, 2) -> (N, M): as `box_iou`, for convex polygons wound either way. Not differentiable."""
    a, b = floats(a, "a", ("N", "K", 2)), floats(b, "b", ("M", "L", 2))
    for name, polygons in (("a", a), ("b", b)):
        if len(polygons) and polygons.shape[1] < 3:
            raise OdtkError(f"the polygons of {name} have {polygons.shape[1]} corners, and need at least 3")
        check_finite(polygons, name)
    model, over_union = _alike(a, b)[0], _is_union(over)
    shape = len(a), len(b)
    iou = _kernels("polygons").matrix(to_numpy(a), to_numpy(b), over_union) if all(shape) else np.zeros(shape)
    return like(iou.astype(f"f{model.itemsize}", copy=False), model)


def _nms_inputs(
    boxes: Array, scores: Array, iou_threshold: float, labels: Array | None, shape: tuple[Any, ...]
) -> tuple[Array, Array, Array | None]:
    if not 0 <= iou_threshold <= 1:
        raise OdtkError(f"iou_threshold must be from 0 to 1, not {iou_threshold}")
    boxes = floats(boxes, "boxes", shape)
    rows = tuple(boxes.shape[:-1])
    scores = floats(scores, "scores", rows)
    if labels is not None:
        labels = np.asarray(labels) if namespace(labels) is np else labels
        if labels.shape != rows:
            raise OdtkError(f"labels must have shape {rows}, one for each box, not {tuple(labels.shape)}")
        if not isinstance(labels, np.ndarray) and labels.is_floating_point():
            labels = floats(labels, "labels")
        if labels.dtype.kind == "f" if isinstance(labels, np.ndarray) else labels.is_floating_point():
            check_finite(labels, "labels")
    return boxes, scores, labels


def _nms_on_gpu(boxes: Array, scores: Array, iou_threshold: float, labels: Array | None) -> list[Array]:
    if isinstance(labels, np.ndarray):
        labels = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    scores, labels = like(scores, boxes), None if labels is None else like(labels, boxes)
    kept, valid = _kernels("gpu_nms").nms(boxes, scores, float(iou_threshold), labels)
    if not valid:
        check_boxes({"boxes": boxes})
        check_finite(scores, "scores")
    return kept


def nms(boxes: Array, scores: Array, iou_threshold: float, labels: Array | None = None) -> Array:
    """(N, 5), (N,) -> the indices that greedy non-maximum suppression keeps, best first.

    A box is dropped if its IoU with a better box that was kept is above the threshold; given `labels` (N,), only a box
    with the same label counts. Of equal scores, the lower index is the better.
    """
    boxes, scores, labels = _nms_inputs(boxes, scores, iou_threshold, labels, ("N", 5))
    if _on_gpu(boxes):
        return _nms_on_gpu(boxes, scores, iou_threshold, labels)[0]
    check_finite(scores, "scores")
    labels = None if labels is None else to_numpy(labels)
    kept, valid = _kernels("cpu_nms").nms(to_numpy(boxes), to_numpy(scores), iou_threshold, labels)
    if not valid:
        check_boxes({"boxes": boxes})
    return like(kept, boxes)


def nms_batch(boxes: Array, scores: Array, iou_threshold: float, labels: Array | None = None) -> list[Array]:
    """`nms` for each image of a batch: (B, N, 5), (B, N) and (B, N), or lists with an array for each image."""
    if not isinstance(boxes, list | tuple):
        boxes, scores, labels = _nms_inputs(boxes, scores, iou_threshold, labels, ("B", "N", 5))
        if _on_gpu(boxes):
            return _nms_on_gpu(boxes, scores, iou_threshold, labels)
    labels = [None] * len(boxes) if labels is None else labels
    if not len(boxes) == len(scores) == len(labels):
        raise OdtkError(f"there are boxes for {len(boxes)} images, but scores or labels for another number")
    kept = []
    for image in range(len(boxes)):
        try:
            kept.append(nms(boxes[image], scores[image], iou_threshold, labels[image]))
        except OdtkError as error:
            raise OdtkError(f"image {image}: {error}") from None
    return kept
