"""Exact greedy rotated NMS in standard ONNX operators, with fixed shapes and a cost that follows the candidates.

A loop takes the best `BLOCK` candidates not yet seen, decodes them, and settles them against the boxes kept so far and
against each other. A cheap bound picks the few pairs that can overlap enough, and only those get an exact IoU.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from odtk.deploy.builder import Graph, Value
from odtk.geometry.overlap import bind

BLOCK = 128  # candidates settled in one trip
NEIGHBOURS = 12  # exact overlaps worked out at once for each of them
CANDIDATES_AN_OBJECT = 16  # the loop gives up after this many candidates for each box that it has room for
SHORTLIST = 3840  # the largest TopK that TensorRT builds
SHORTLIST_FROM = 1 << 19  # scores; with more, searching all of them on each trip would cost too much
_TAKEN = -1e30


class Row(NamedTuple):
    """The columns of a table of boxes (B, N, 7), each (B, N). An unused row is all zeros."""

    x: Value
    y: Value
    w: Value
    h: Value
    theta: Value
    score: Value
    label: Value


def columns(table: Value) -> Row:
    parts = table.graph.ops("Split", 7, table.graph.op("Transpose", table, perm=[0, 2, 1]), axis=1)
    return Row(*(part.reshape(0, -1) for part in parts))


def suppress(
    logits: Value,
    decode: Callable[[Value, Value], Value],
    shape: tuple[int, int],
    *,
    score_threshold: float,
    iou_threshold: float,
    capacity: int,
) -> tuple[Value, Value]:
    """Logits (B, places, classes) to a table (B, capacity, 7), best first, and whether anything was left out (B,).

    `shape` is (places, classes), and `decode` gives the boxes (B, K, 5) of places and classes (B, K).
    """
    graph, (places, classes) = logits.graph, shape
    least = math.log(score_threshold / (1 - score_threshold))
    shortlist, missed = None, graph.value(False)
    if places * classes > SHORTLIST_FROM and places > SHORTLIST:
        best, shortlist = graph.op("ReduceMax", logits, axes=[2], keepdims=0).top(SHORTLIST)
        logits, places = logits.rows(shortlist), SHORTLIST
        missed = best.slice(1, SHORTLIST - 1, SHORTLIST).reshape(-1) > least
    block = min(BLOCK, places * classes)
    most = math.ceil(capacity * CANDIDATES_AN_OBJECT / block) * block
    room = capacity + 1  # a box in the spare row shows that the capacity was too small

    def step(waiting: Value, kept: Value) -> tuple[Value, Value]:
        best, index = waiting.top(block)
        waiting = graph.op("ScatterElements", waiting, index, best * 0.0 + _TAKEN, axis=1)
        place = index / classes
        label = index - place * classes
        boxes = decode(graph.op("GatherElements", shortlist, place, axis=1) if shortlist else place, label)
        others = graph.op("Sigmoid", best), label.cast(np.float32)
        fresh = graph.op("Concat", boxes, *(each.reshape(0, 0, 1) for each in others), axis=2)
        table = graph.op("Concat", kept, graph.op("Where", (best > least).reshape(0, 0, 1), fresh, 0.0), axis=1)
        row = columns(table)
        alive = _survivors(row, _conflicts(row, room, block, iou_threshold, classes > 1), room, block)
        rank, order = (alive * np.arange(room + block, 0, -1.0)).top(room)
        return waiting, graph.op("Where", (rank > 0.0).reshape(0, 0, 1), table.rows(order), 0.0)

    flat = logits.reshape(0, places * classes)
    candidates = (flat > least).cast(np.float32).sum(1)
    empty = graph.op("Expand", candidates.reshape(-1, 1, 1) * 0.0, [1, room, 7])
    _, kept = graph.loop(graph.op("Min", candidates.max(), float(most)) / float(block), [flat, empty], step)
    spare = kept.slice(1, capacity, room).slice(2, 5, 6).reshape(-1)
    return kept.slice(1, 0, capacity), missed | (candidates > float(most)) | (spare > 0.0)


def _conflicts(row: Row, kept: int, block: int, threshold: float, by_class: bool) -> Value:
    """(B, block, kept + block): 1 where a new box overlaps an earlier one of its class too much, and 0 elsewhere."""
    graph = row.x.graph
    cos, sin = graph.op("Cos", row.theta), graph.op("Sin", row.theta)
    boxes = row.x, row.y, row.w, row.h, cos, sin
    x, y, w, h, cos, sin = new = [each.slice(1, kept, kept + block).reshape(0, 0, 1) for each in boxes]

    # A box's area thins out evenly to both sides of its centre, so a strip of half-width r whose middle is d > r from
    # that centre holds at most r / (d + r) of it. The IoU with any box inside the strip is no more than that.
    reach = 0.5005 * max(1 / max(threshold, 1e-6) - 1, 1)
    cos, sin = graph.op("Abs", cos) * reach, graph.op("Abs", sin) * reach
    order = np.arange(kept + block, dtype=np.float32)
    near = graph.value(order) < order[kept:, None]
    used_x = graph.op("Where", row.score > 0.0, row.x, _TAKEN)
    for centres, centre, extent in ((used_x, x, w * cos + h * sin), (row.y, y, w * sin + h * cos)):
        centres = centres.reshape(0, 1, -1)
        near = near & (centres > centre - extent) & (centres < centre + extent)
    if by_class:
        labels = row.label.cast(np.int32)
        near = near & graph.op("Equal", labels.reshape(0, 1, -1), labels.slice(1, kept, kept + block).reshape(0, 0, 1))

    at_once = min(NEIGHBOURS, kept + block)
    new = [graph.op("Expand", each, [1, 1, at_once]).reshape(0, -1) for each in new]
    iou = _overlap(graph)

    def test(pairs: Value) -> list[Value]:
        """A pair is 1 until it has been tested. Then it is 0.5 for a conflict, or 0."""
        state, index = pairs.top(at_once)
        others = [graph.op("GatherElements", each, index.reshape(0, -1), axis=1) for each in boxes]
        conflict = (iou(*others, *new, True) > threshold).reshape(0, block, at_once) & (state > 0.0)
        return [graph.op("ScatterElements", pairs, index, conflict.cast(np.float32) * 0.5, axis=2)]

    pairs = near.cast(np.float32)
    return graph.loop(pairs.sum(2).max() / float(at_once), [pairs], test)[0]


def _survivors(row: Row, conflicts: Value, kept: int, block: int) -> Value:
    """(B, kept + block): 1 for the boxes that greedy NMS keeps."""
    graph = conflicts.graph
    used = (row.score > 0.0).cast(np.float32)
    old, new = used.slice(1, 0, kept), used.slice(1, kept, kept + block)

    def settle(alive: Value) -> list[Value]:
        hits = graph.op("MatMul", alive.reshape(0, 1, -1), rivals).reshape(0, -1)
        return [free * (hits < 0.25).cast(np.float32)]

    free = new * (graph.op("ReduceMax", conflicts.slice(2, 0, kept), axes=[2], keepdims=0) < 0.25).cast(np.float32)
    rivals = graph.op("Transpose", conflicts.slice(2, kept, kept + block), perm=[0, 2, 1])
    # One pass leaves the boxes that are surely kept, and the next those that may be. Each later pass settles one more.
    (surely,) = settle(free)
    (maybe,) = settle(surely)
    return graph.op("Concat", old, *graph.loop((maybe - surely).sum(1).max(), [maybe], settle), axis=1)


def _overlap(graph: Graph) -> Callable[..., Value]:
    primitives = {
        "absolute": partial(graph.op, "Abs"),
        "clamp": lambda x, low, high: graph.op("Min", graph.op("Max", x, low), high),
        "like": lambda value, _: graph.value(value),
        "minimum": partial(graph.op, "Min"),
        "where": partial(graph.op, "Where"),
    }
    return bind(lambda function: function, primitives)
