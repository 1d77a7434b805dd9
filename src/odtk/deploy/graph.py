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
from odtk.inference.exported import INPUT, METADATA_KEY, OUTPUTS, ExportInfo

BOX_CONVENTION = (
    "(cx, cy, w, h, theta) in input pixels and radians; y points down, the top-left corner is (0, 0), "
    "and positive theta turns +x toward +y"
)


def assemble(parts: Parts, info: ExportInfo, ranges: Mapping[str, Range]) -> onnx.ModelProto:
    """`ranges` are those of the body's activations, which only INT8 needs."""
    graph, spec = Graph(), info.spec
    maps = _run_body(graph, parts.body, info, ranges)

    graph.scope = "boxes"
    logits, values = graph.include(parts.flatten, *(each.cast(np.float32) for each in maps))
    priors = graph.value(parts.priors)

    def decode(places: Value) -> Value:
        chosen = values.rows(places).reshape(-1, parts.values), graph.op("Gather", priors, places.reshape(-1))
        return graph.include(parts.decode, *chosen)[0]

    table, overflow = suppress(
        logits,
        decode,
        (len(parts.priors), len(spec.categories)),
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


def _run_body(graph: Graph, body: onnx.GraphProto, info: ExportInfo, ranges: Mapping[str, Range]) -> list[Value]:
    """On a CPU, normalising the image costs a tenth of the network's time, so the first convolution does what it can."""
    graph.scope = "input"
    pixels, (height, width), bands = Value(graph, INPUT), info.size, info.spec.input.bands
    mean, gain = np.array(info.spec.input.mean), 1 / np.array(info.spec.input.std)
    for_cpu, grey = info.target == "onnx", round(mean.mean())

    if (
        for_cpu
        and (info.precision, info.dtype) == ("int8", "uint8")
        and (plain := reading_bytes(body, mean - grey, gain))
    ):
        images = graph.op("DequantizeLinear", graph.op("Transpose", pixels, perm=[0, 3, 1, 2]), 1.0, np.uint8(grey))
        body, ranges = plain, {name: each for name, each in ranges.items() if name != body.input[0].name}
    elif info.planar:
        images = (pixels - mean.reshape(-1, 1, 1)) * gain.reshape(-1, 1, 1)
    else:
        images = pixels.cast(np.float32).reshape(0, 1, height, width * bands) - np.tile(
            mean, width
        )  # long rows vectorise
        if for_cpu and info.precision == "fp32" and (by_rows := reading_rows(body, gain)):
            body = by_rows
        else:
            images = (images * np.tile(gain, width)).reshape(0, height, width, bands)
            images = graph.op("Transpose", images, perm=[0, 3, 1, 2])

    graph.scope = "network"
    if info.precision == "fp16":
        return graph.include(to_half(body), images.cast(np.float16))
    return graph.include(to_int8(body, ranges, signed=not for_cpu) if info.precision == "int8" else body, images)
