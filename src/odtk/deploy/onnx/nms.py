"""Exact greedy rotated NMS in standard ONNX operators, with fixed shapes and a cost that follows the candidates.

A loop takes the best `BLOCK_SIZE` candidates not yet seen, decodes them, and compares them with the boxes kept so far
and with each other. A cheap bound picks the few pairs that can overlap enough, and only those get an exact IoU.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from odtk.deploy.onnx.builder import Graph, Value
from odtk.geometry.overlap import bind
from odtk.models.postprocess import logit_of

BLOCK_SIZE = 128  # candidates in one iteration
_IOUS_AT_ONCE = 12  # exact overlaps that are worked out together, for each of them
_CANDIDATES_PER_BOX = 16  # the loop gives up after this many candidates for each box that it has room for
_SHORTLIST_SIZE = 3840  # the largest TopK that TensorRT builds
_SHORTLIST_ABOVE = 1 << 19  # scores; with more, searching all of them in each iteration would cost too much
_MINUS_INFINITY = -1e30  # finite, so that multiplying it by zero gives zero
_BOUND_MARGIN = 1.001  # keeps rounding from hiding a pair that lies exactly on the bound

# A pair of boxes is 1 until its IoU is known. Then it is this for a conflict, or 0.
_CONFLICT = 0.5
_NO_CONFLICT_BELOW = _CONFLICT / 2


class Columns(NamedTuple):
    """The columns of a table of boxes (B, N, 7), each (B, N). An unused row is all zeros."""

    x: Value
    y: Value
    w: Value
    h: Value
    theta: Value
    score: Value
    label: Value


_COLUMN_COUNT = len(Columns._fields)


def split_columns(table: Value) -> Columns:
    graph = table.graph
    transposed = graph.op("Transpose", table, perm=[0, 2, 1])
    parts = graph.ops("Split", _COLUMN_COUNT, transposed, [1] * _COLUMN_COUNT, axis=1)
    return Columns(*(part.reshape(0, -1) for part in parts))


def decode_and_suppress(
    logits: Value,
    decode: Callable[[Value, Value], Value],
    *,
    location_count: int,
    class_count: int,
    score_threshold: float,
    iou_threshold: float,
    capacity: int,
) -> tuple[Value, Value]:
    """Logits (B, locations, classes) to a table (B, capacity, 7), best first, and whether anything was left out (B,).

    `decode` gives the boxes (B, K, 5) of locations (B, K) and labels (B, K).
    """
    graph = logits.graph
    min_logit = logit_of(score_threshold)
    shortlist, shortlist_is_full = None, graph.value(False)
    if location_count * class_count > _SHORTLIST_ABOVE and location_count > _SHORTLIST_SIZE:
        best, shortlist = logits.max(2).topk(_SHORTLIST_SIZE)
        logits, location_count = logits.gather_rows(shortlist), _SHORTLIST_SIZE
        shortlist_is_full = best.slice(1, _SHORTLIST_SIZE - 1, _SHORTLIST_SIZE).reshape(-1) > min_logit
    block = min(BLOCK_SIZE, location_count * class_count)
    max_candidates = float(math.ceil(capacity * _CANDIDATES_PER_BOX / block) * block)
    kept_rows = capacity + 1  # a box in the spare row shows that the capacity was too small

    def take_block(waiting: Value, kept: Value) -> tuple[Value, Value]:
        best, index = waiting.topk(block)
        waiting = graph.op("ScatterElements", waiting, index, best * 0.0 + _MINUS_INFINITY, axis=1)
        locations = index / class_count
        labels = index - locations * class_count
        boxes = decode(graph.op("GatherElements", shortlist, locations, axis=1) if shortlist else locations, labels)
        scores_and_labels = (each.reshape(0, 0, 1) for each in (graph.op("Sigmoid", best), labels.cast(np.float32)))
        new = graph.op("Concat", boxes, *scores_and_labels, axis=2)
        table = graph.op("Concat", kept, graph.op("Where", (best > min_logit).reshape(0, 0, 1), new, 0.0), axis=1)
        columns = split_columns(table)
        conflicts = _conflicts(columns, kept_rows, block, iou_threshold, by_class=class_count > 1)
        survives = _survivors(columns, conflicts, kept_rows, block)
        rank, order = (survives * np.arange(kept_rows + block, 0, -1.0)).topk(kept_rows)  # moves survivors to the top
        return waiting, graph.op("Where", (rank > 0.0).reshape(0, 0, 1), table.gather_rows(order), 0.0)

    flat = logits.reshape(0, location_count * class_count)
    candidate_count = (flat > min_logit).cast(np.float32).sum(1)
    empty = graph.op("Expand", candidate_count.reshape(-1, 1, 1) * 0.0, [1, kept_rows, _COLUMN_COUNT])
    iterations = graph.op("Min", candidate_count.max(), max_candidates) / float(block)
    _, kept = graph.loop(iterations, [flat, empty], take_block)
    spare_row_is_used = split_columns(kept.slice(1, capacity, kept_rows)).score.reshape(-1) > 0.0
    return kept.slice(1, 0, capacity), shortlist_is_full | (candidate_count > max_candidates) | spare_row_is_used


def _conflicts(columns: Columns, kept: int, block: int, threshold: float, by_class: bool) -> Value:
    """(B, block, kept + block): `_CONFLICT` where a new box overlaps an earlier one of its class too much, or 0."""
    graph = columns.x.graph
    boxes = columns.x, columns.y, columns.w, columns.h, graph.op("Cos", columns.theta), graph.op("Sin", columns.theta)
    x, y, w, h, cos, sin = new = [each.slice(1, kept, kept + block).reshape(0, 0, 1) for each in boxes]

    # A box's area thins out evenly to both sides of its centre, so a strip of half-width r whose middle is d > r from
    # that centre holds at most r / (d + r) of it. The IoU with any box inside the strip is no more than that.
    reach = _BOUND_MARGIN / 2 * max(1 / max(threshold, 1e-6) - 1, 1)
    cos, sin = graph.op("Abs", cos) * reach, graph.op("Abs", sin) * reach
    order = np.arange(kept + block, dtype=np.float32)
    may_overlap = graph.value(order) < order[kept:, None]
    x_of_used_rows = graph.op("Where", columns.score > 0.0, columns.x, _MINUS_INFINITY)
    for centres, centre, extent in ((x_of_used_rows, x, w * cos + h * sin), (columns.y, y, w * sin + h * cos)):
        centres = centres.reshape(0, 1, -1)
        may_overlap = may_overlap & (centres > centre - extent) & (centres < centre + extent)
    if by_class:
        labels = columns.label.cast(np.int32)
        new_labels = labels.slice(1, kept, kept + block).reshape(0, 0, 1)
        may_overlap = may_overlap & graph.op("Equal", labels.reshape(0, 1, -1), new_labels)

    at_once = min(_IOUS_AT_ONCE, kept + block)
    new = [graph.op("Expand", each, [1, 1, at_once]).reshape(0, -1) for each in new]
    iou = _overlap_formula(graph)

    def test_pairs(pairs: Value) -> list[Value]:
        state, index = pairs.topk(at_once)
        others = [graph.op("GatherElements", each, index.reshape(0, -1), axis=1) for each in boxes]
        conflict = (iou(*others, *new, True) > threshold).reshape(0, block, at_once) & (state > 0.0)
        return [graph.op("ScatterElements", pairs, index, conflict.cast(np.float32) * _CONFLICT, axis=2)]

    pairs = may_overlap.cast(np.float32)
    return graph.loop(pairs.sum(2).max() / float(at_once), [pairs], test_pairs)[0]


def _survivors(columns: Columns, conflicts: Value, kept: int, block: int) -> Value:
    """(B, kept + block): 1 for the boxes that greedy NMS keeps."""
    graph = conflicts.graph
    used = (columns.score > 0.0).cast(np.float32)
    old, new = used.slice(1, 0, kept), used.slice(1, kept, kept + block)
    clear_of_old = new * (conflicts.slice(2, 0, kept).max(2) < _NO_CONFLICT_BELOW).cast(np.float32)
    among_new = graph.op("Transpose", conflicts.slice(2, kept, kept + block), perm=[0, 2, 1])

    def not_suppressed_by(boxes: Value) -> list[Value]:
        suppressors = graph.op("MatMul", boxes.reshape(0, 1, -1), among_new).reshape(0, -1)
        return [clear_of_old * (suppressors < _NO_CONFLICT_BELOW).cast(np.float32)]

    # One pass leaves the boxes that are surely kept, and the next those that may be. Each later pass decides one more.
    (surely,) = not_suppressed_by(clear_of_old)
    (maybe,) = not_suppressed_by(surely)
    return graph.op("Concat", old, *graph.loop((maybe - surely).sum(1).max(), [maybe], not_suppressed_by), axis=1)


def _overlap_formula(graph: Graph) -> Callable[..., Value]:
    primitives = {
        "absolute": partial(graph.op, "Abs"),
        "clamp": lambda x, low, high: graph.op("Min", graph.op("Max", x, low), high),
        "like": lambda value, _: graph.value(value),
        "minimum": partial(graph.op, "Min"),
        "where": partial(graph.op, "Where"),
    }
    return bind(lambda function: function, primitives)
