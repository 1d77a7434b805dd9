"""The exported graph: raw pixels in, final boxes out."""

import json
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from odtk.deploy.onnx import stem
from odtk.deploy.onnx.builder import FLOAT16_QUANTISATION_OPSET, OPSET, Graph, Value, as_model, declare
from odtk.deploy.onnx.network import NetworkGraphs
from odtk.deploy.onnx.nms import decode_and_suppress, split_columns
from odtk.deploy.onnx.precision import Range, to_float16, to_int8
from odtk.inference.runtimes.export_format import INPUT, METADATA_KEY, OUTPUTS, ExportInfo

BOX_CONVENTION = (
    "(cx, cy, w, h, theta) in input pixels and radians; y points down, the top-left corner is (0, 0), "
    "and positive theta turns +x toward +y"
)
_HEADING_CONVENTION = "; theta spans 360 degrees, and the front is the direction of w"
_BACKGROUND_LOGIT = -100.0


def assemble(network: NetworkGraphs, info: ExportInfo, ranges: Mapping[str, Range]) -> onnx.ModelProto:
    """`ranges` are those of the body's activations, which only INT8 needs."""
    graph, spec = Graph(), info.spec
    maps = _add_body(graph, network.body, info, ranges)

    graph.scope = "boxes"
    maps = [each.cast(np.float32) for each in maps]
    if info.takes_smaller:
        maps = [_padded_map(each, shape) for each, shape in zip(maps, network.map_shapes, strict=True)]
    logits, regression = graph.include(network.flatten, *maps)

    def decode(locations: Value, labels: Value) -> Value:
        return graph.include(network.decode, logits, regression, locations, labels)[0]

    table, overflow = decode_and_suppress(
        logits,
        decode,
        location_count=network.location_count,
        class_count=len(spec.categories),
        score_threshold=info.score_threshold,
        iou_threshold=spec.nms_iou,
        capacity=info.capacity,
    )
    columns = split_columns(table)
    results = {
        "boxes": table.slice(2, 0, 5),
        "scores": columns.score,
        "labels": columns.label,
        "count": (columns.score > 0.0).cast(np.float32).sum(1).reshape(-1, 1),
        "overflow": overflow.reshape(-1, 1),
    }
    outputs = [
        graph.output(name, results[name], dtype, ["batch", *info.output_shape(name)])
        for name, (dtype, _) in OUTPUTS.items()
    ]
    model = as_model(
        graph.finish([declare(INPUT, info.dtype, ["batch", *info.input_shape])], outputs),
        FLOAT16_QUANTISATION_OPSET if info.int8_with_fp16 else OPSET,
    )
    metadata = {
        METADATA_KEY: info.encode(),
        "names": json.dumps(spec.names, ensure_ascii=False),
        "boxes": BOX_CONVENTION + (_HEADING_CONVENTION if spec.heading else ""),
    }
    helper.set_model_props(model, metadata)
    return model


def _padded_map(output_map: Value, shape: tuple[int, ...]) -> Value:
    """A smaller image's map, padded right and below to the full shape with logits that find nothing."""
    graph = output_map.graph
    missing = graph.value(shape[1:]) - graph.op("Shape", output_map, start=2)
    return graph.op("Pad", output_map, graph.op("Concat", [0] * 6, missing, axis=0), _BACKGROUND_LOGIT)


def _add_body(graph: Graph, body: onnx.GraphProto, info: ExportInfo, ranges: Mapping[str, Range]) -> list[Value]:
    """Add preprocessing and the layers, in the export's precision. Returns the output maps."""
    graph.scope = "input"
    images, body, input_range = _add_normalisation(graph, body, info)
    graph.scope = "network"
    if info.precision == "fp16" or info.int8_with_fp16:
        images, body = images.cast(np.float16), to_float16(body)
    if info.precision == "int8":
        ranges = {**ranges, body.input[0].name: input_range} if input_range else ranges
        body = to_int8(body, ranges, for_tensorrt=info.target != "onnx")
    return graph.include(body, images)


def _add_normalisation(
    graph: Graph, body: onnx.GraphProto, info: ExportInfo
) -> tuple[Value, onnx.GraphProto, Range | None]:
    """The body's input, the body that takes it, and the input's range where that is known without calibration.

    On a CPU, normalising costs a tenth of the network's time, so the first convolution does what it can of it.
    """
    pixels, width, bands = Value(graph, INPUT), info.size.width, info.spec.input.bands
    mean, gain = np.array(info.spec.input.mean), 1 / np.array(info.spec.input.std)
    if info.channels_first:
        return (pixels - mean.reshape(-1, 1, 1)) * gain.reshape(-1, 1, 1), body, None

    for_cpu, grey = info.target == "onnx", round(mean.mean())
    bytes_are_quantised_input = for_cpu and (info.precision, info.dtype) == ("int8", "uint8")
    if bytes_are_quantised_input and (changed := stem.fold_normalisation(body, mean - grey, gain)):
        images = graph.op("Transpose", graph.op("DequantizeLinear", pixels, 1.0, np.uint8(grey)), perm=[0, 3, 1, 2])
        # Quantising to this range gives the same bytes back. ONNX Runtime drops it, and OpenVINO needs to see it.
        return images, changed, Range(-grey, 255 - grey)

    rows = pixels.cast(np.float32).reshape(0, 0, -1)  # whole rows vectorise, where three bands do not
    row_length = graph.op("Shape", rows, start=2) if info.takes_smaller else [width * bands]
    rows = rows - graph.op("Slice", np.tile(mean, width), [0], row_length)
    if for_cpu and info.precision == "fp32" and (changed := stem.take_interleaved_bands(body, gain)):
        return graph.op("Unsqueeze", rows, [1]), changed, None
    rows = rows * graph.op("Slice", np.tile(gain, width), [0], row_length)
    return graph.op("Transpose", rows.reshape(0, 0, -1, bands), perm=[0, 3, 1, 2]), body, None
