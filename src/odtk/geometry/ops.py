"""IoU, best matches and NMS: checks the input and hands it to the CPU or GPU kernels."""

from typing import Any, Literal

import numpy as np

from odtk.errors import OdtkError
from odtk.geometry._kernels import kernels
from odtk.geometry.arrays import Array, as_floats, check_boxes, check_finite, namespace, same_kind, to_numpy

Over = Literal["union", "first"]


def _on_gpu(array: Array) -> bool:
    """Whether the Triton kernels take this array. A tensor on any other device is copied to the CPU."""
    if isinstance(array, np.ndarray) or not array.is_cuda:
        return False
    from odtk._utils.device import triton_works

    return triton_works(array.device)


def _to_common_type(a: Array, b: Array) -> tuple[Array, Array]:
    """Both as one kind of array, in the finer of their precisions."""
    xp = namespace(a, b)
    if xp is np:
        return (a, b) if a.dtype == b.dtype else (a.astype(np.float64, copy=False), b.astype(np.float64, copy=False))
    if isinstance(a, np.ndarray):
        a = same_kind(a, b)
    elif isinstance(b, np.ndarray):
        b = same_kind(b, a)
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


def _run_kernel(name: str, inputs: dict[str, Array], *options: bool) -> Any:
    """Call the function of this name in `gpu_iou` or `cpu_iou`. The kernels check the boxes as they read them."""
    a, b = inputs.values()
    if _on_gpu(a):
        result, valid = getattr(kernels("gpu_iou"), name)(a, b, *options)
    else:
        result, valid = getattr(kernels("cpu_iou"), name)(to_numpy(a), to_numpy(b), *options)
        result = tuple(same_kind(each, a) for each in result) if isinstance(result, tuple) else same_kind(result, a)
    if not valid:
        check_boxes(inputs)
    return result


def box_iou(a: Array, b: Array, *, over: Over = "union") -> Array:
    """(N, 5), (M, 5) -> (N, M): the exact IoU of every pair or, with `over="first"`, the part of `a` that `b` covers.

    Differentiable on tensors. A box of no area overlaps nothing.
    """
    a, b = _to_common_type(as_floats(a, "a", ("N", 5)), as_floats(b, "b", ("M", 5)))
    iou = _run_kernel("matrix", {"a": a, "b": b}, _is_union(over))
    if _needs_gradient(a, b):  # only the pairs that overlap have a gradient
        rows, columns = iou.nonzero(as_tuple=True)
        iou[rows, columns] = _differentiable_iou(a[rows], b[columns], over)
    return iou


def paired_iou(a: Array, b: Array, *, over: Over = "union") -> Array:
    """(N, 5), (N, 5) -> (N,): as `box_iou`, for each `a[i]` with `b[i]`."""
    a = as_floats(a, "a", ("N", 5))
    a, b = _to_common_type(a, as_floats(b, "b", (len(a), 5)))
    over_union = _is_union(over)
    if _needs_gradient(a, b):
        check_boxes({"a": a, "b": b})
        return _differentiable_iou(a, b, over)
    return _run_kernel("paired", {"a": a, "b": b}, over_union)


def best_matches(anchors: Array, boxes: Array) -> tuple[Array, Array, Array, Array]:
    """(A, 5), (M, 5) -> each anchor's best IoU and box (A,), then each box's best IoU and anchor (M,).

    These are the maxima of `box_iou(anchors, boxes)` along each axis, without the matrix. A tie goes to the lower
    index, so whatever overlaps nothing gets IoU 0 and index 0.
    """
    anchors, boxes = _to_common_type(as_floats(anchors, "anchors", ("A", 5)), as_floats(boxes, "boxes", ("M", 5)))
    return _run_kernel("best_matches", {"anchors": anchors, "boxes": boxes})


def polygon_iou(a: Array, b: Array, *, over: Over = "union") -> Array:
    """(N, K, 2), (M, L, 2) -> (N, M): as `box_iou`, for convex polygons wound either way. Not differentiable."""
    a, b = as_floats(a, "a", ("N", "K", 2)), as_floats(b, "b", ("M", "L", 2))
    for name, polygons in (("a", a), ("b", b)):
        if len(polygons) and polygons.shape[1] < 3:
            raise OdtkError(f"the polygons of {name} have {polygons.shape[1]} corners, and need at least 3")
        check_finite(polygons, name)
    example, over_union = _to_common_type(a, b)[0], _is_union(over)
    shape = len(a), len(b)
    iou = kernels("polygons").matrix(to_numpy(a), to_numpy(b), over_union) if all(shape) else np.zeros(shape)
    return same_kind(iou.astype(f"f{example.itemsize}", copy=False), example)


def _checked_nms_inputs(
    boxes: Array, scores: Array, iou_threshold: float, labels: Array | None, shape: tuple[Any, ...]
) -> tuple[Array, Array, Array | None]:
    if not 0 <= iou_threshold <= 1:
        raise OdtkError(f"iou_threshold must be from 0 to 1, not {iou_threshold}")
    boxes = as_floats(boxes, "boxes", shape)
    rows = tuple(boxes.shape[:-1])
    scores = as_floats(scores, "scores", rows)
    if labels is not None:
        labels = np.asarray(labels) if namespace(labels) is np else labels
        if labels.shape != rows:
            raise OdtkError(f"labels must have shape {rows}, one for each box, not {tuple(labels.shape)}")
        are_floats = labels.dtype.kind == "f" if isinstance(labels, np.ndarray) else labels.is_floating_point()
        if are_floats:
            labels = as_floats(labels, "labels")
            check_finite(labels, "labels")
    return boxes, scores, labels


def _nms_on_gpu(boxes: Array, scores: Array, iou_threshold: float, labels: Array | None) -> list[Array]:
    if isinstance(labels, np.ndarray):  # which may be text
        labels = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    scores, labels = same_kind(scores, boxes), None if labels is None else same_kind(labels, boxes)
    kept, valid = kernels("gpu_nms").nms(boxes, scores, float(iou_threshold), labels)
    if not valid:
        check_boxes({"boxes": boxes})
        check_finite(scores, "scores")
    return kept


def nms(boxes: Array, scores: Array, iou_threshold: float, labels: Array | None = None) -> Array:
    """(N, 5), (N,) -> the indices that greedy non-maximum suppression keeps, best first.

    A box is dropped if its IoU with a better box that was kept is above the threshold; given `labels` (N,), only a box
    with the same label counts. Of equal scores, the lower index is the better.
    """
    boxes, scores, labels = _checked_nms_inputs(boxes, scores, iou_threshold, labels, ("N", 5))
    if _on_gpu(boxes):
        return _nms_on_gpu(boxes, scores, iou_threshold, labels)[0]
    check_finite(scores, "scores")
    labels = None if labels is None else to_numpy(labels)
    kept, valid = kernels("cpu_nms").nms(to_numpy(boxes), to_numpy(scores), iou_threshold, labels)
    if not valid:
        check_boxes({"boxes": boxes})
    return same_kind(kept, boxes)


def nms_batch(boxes: Array, scores: Array, iou_threshold: float, labels: Array | None = None) -> list[Array]:
    """`nms` for each image of a batch: (B, N, 5), (B, N) and (B, N), or lists with an array for each image."""
    if not isinstance(boxes, list | tuple):
        boxes, scores, labels = _checked_nms_inputs(boxes, scores, iou_threshold, labels, ("B", "N", 5))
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
