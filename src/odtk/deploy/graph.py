"""The exported graph: raw pixels in, final boxes out."""

import json
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from odtk.deploy.builder import Graph, Value, onnx_type
from odtk.deploy.precision import Range, to_half, to_int8
from odtk.deploy.stem import reading_bytes, reading_rows
from odtk.deploy.suppression import columns, suppress
from odtk.deploy.tracing import Parts
from odtk.inference.runtimes.export_format import INPUT, METADATA_KEY, OUTPUTS, ExportInfo

BOX_CONVENTION = (
    "(cx, cy, w, h, theta) in input pixels and radians; y points down, the top-left corner is (0, 0), "
    "and positive theta turns +x toward +y"
)


def assemble(parts: Parts, info: ExportInfo, ranges: Mapping[str, Range]) -> onnx.ModelProto:
    """`ranges` are those of the body's activations, which only INT8 needs."""
    graph, spec = Graph(), info.spec
    maps = _run_body(graph, parts.body, info, ranges)

    graph.scope = "boxes"
    maps = [each.cast(np.float32) for each in maps]
    if info.takes_smaller:
        maps = [_filled_out(each, shape) for each, shape in zip(maps, parts.maps, strict=True)]
    logits, values = graph.include(parts.flatten, *maps)

    def decode(places: Value, labels: Value) -> Value:
        return graph.include(parts.boxes, logits, values, places, labels)[0]

    table, overflow = suppress(
        logits,
        decode,
        (parts.places, len(spec.categories)),
        score_threshold=info.score_threshold,
        iou_threshold=spec.nms_iou,
        capacity=info.capacity,
    )
    row = columns(table)
    count = (row.score > 0.0).cast(np.float32).sum(1).reshape(-1, 1)
    results = table.slice(2, 0, 5), row.score, row.label, count, overflow.reshape(-1, 1)
    model = graph.model(
        [helper.make_tensor_value_info(INPUT, onnx_type(info.dtype), ["batch", *info.input_shape])],
        {
            name: (value.cast(dtype), dtype, ["batch", *info.output_shape(name)])
            for (name, (dtype, _)), value in zip(OUTPUTS.items(), results, strict=True)
        },
    )
    heading = "; theta spans 360 degrees, and the front is the direction of w" if spec.heading else ""
    names = json.dumps(spec.names, ensure_ascii=False)
    helper.set_model_props(model, {METADATA_KEY: info.encode(), "names": names, "boxes": BOX_CONVENTION + heading})
    return model


def _filled_out(given: Value, shape: tuple[int, ...]) -> Value:
    """A smaller image's map, padded to the full one's shape with logits that find nothing."""
    graph = given.graph
    missing = graph.value(shape[1:]) - graph.op("Shape", given, start=2)
    return graph.op("Pad", given, graph.op("Concat", [0] * 6, missing, axis=0), -100.0)


def _run_body(graph: Graph, body: onnx.GraphProto, info: ExportInfo, ranges: Mapping[str, Range]) -> list[Value]:
    """On a CPU, normalising costs a tenth of the network's time, so the first convolution does what it can of it."""
    graph.scope = "input"
    pixels, width, bands = Value(graph, INPUT), info.size[1], info.spec.input.bands
    mean, gain = np.array(info.spec.input.mean), 1 / np.array(info.spec.input.std)
    for_cpu, grey = info.target == "onnx", round(mean.mean())

    if (
        for_cpu
        and (info.precision, info.dtype) == ("int8", "uint8")
        and (plain := reading_bytes(body, mean - grey, gain))
    ):
        images = graph.op("Transpose", graph.op("DequantizeLinear", pixels, 1.0, np.uint8(grey)), perm=[0, 3, 1, 2])
        # Quantising to this range gives the same bytes back. ONNX Runtime drops it, and OpenVINO needs to see it.
        body, ranges = plain, {**ranges, body.input[0].name: Range(-grey, 255 - grey)}
    elif info.planar:
        images = (pixels - mean.reshape(-1, 1, 1)) * gain.reshape(-1, 1, 1)
    else:
        images = pixels.cast(np.float32).reshape(0, 0, -1)  # whole rows vectorise, where three bands do not
        stop = graph.op("Shape", images, start=2) if info.takes_smaller else [width * bands]
        images = images - graph.op("Slice", np.tile(mean, width), [0], stop)
        if for_cpu and info.precision == "fp32" and (by_rows := reading_rows(body, gain)):
            images, body = graph.op("Unsqueeze", images, [1]), by_rows
        else:
            images = images * graph.op("Slice", np.tile(gain, width), [0], stop)
            images = graph.op("Transpose", images.reshape(0, 0, -1, bands), perm=[0, 3, 1, 2])

    graph.scope = "network"
    if info.precision == "fp16":
        return graph.include(to_half(body), images.cast(np.float16))
    return graph.include(to_int8(body, ranges, signed=not for_cpu) if info.precision == "int8" else body, images)
