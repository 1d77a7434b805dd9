"""The exported graph: raw pixels in, final boxes out."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

from odtk.deploy.builder import Graph, Value, onnx_type
from odtk.deploy.suppression import columns, suppress
from odtk.deploy.tracing import Parts
from odtk.inference.exported import INPUT, METADATA_KEY, OUTPUTS, ExportInfo

BOX_CONVENTION = (
    "(cx, cy, w, h, theta) in input pixels and radians; y points down, the top-left corner is (0, 0), "
    "and positive theta turns +x toward +y"
)


def assemble(parts: Parts, info: ExportInfo) -> onnx.ModelProto:
    graph, spec = Graph(), info.spec
    maps = _run_body(graph, parts.body.graph, info)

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


def _run_body(graph: Graph, body: onnx.GraphProto, info: ExportInfo) -> list[Value]:
    graph.scope = "input"
    pixels = Value(graph, INPUT).cast(np.float32)
    (height, width), bands = info.size, info.spec.input.bands
    mean, gain = np.array(info.spec.input.mean), 1 / np.array(info.spec.input.std)
    if info.planar:
        images = (pixels - mean.reshape(-1, 1, 1)) * gain.reshape(-1, 1, 1)
    else:
        rows = pixels.reshape(0, 1, height, width * bands) - np.tile(mean, width)  # long rows vectorise
        if info.precision == "fp32" and (by_rows := _reading_rows(body, gain)):
            images, body = rows, by_rows
        else:
            images = graph.op(
                "Transpose", (rows * np.tile(gain, width)).reshape(0, height, width, bands), perm=[0, 3, 1, 2]
            )
    graph.scope = "network"
    return graph.include(body, images.cast(np.float16) if info.precision == "fp16" else images)


def _reading_rows(body: onnx.GraphProto, gain: np.ndarray) -> onnx.GraphProto | None:
    """The body for (B, 1, H, W * C) without the gain, or None unless only plain convolutions read the image.

    Their kernels are laid out as interleaved rows, which spares a transposition and a product of the whole image.
    """
    changed, bands = onnx.GraphProto(), len(gain)
    changed.CopyFrom(body)
    weights = {tensor.name: tensor for tensor in changed.initializer}
    for node in [node for node in changed.node if body.input[0].name in node.input]:
        given = {each.name: each for each in node.attribute}
        if node.op_type != "Conv" or node.input[1] not in weights or "pads" not in given:
            return None
        if given["group"].i != 1 or list(given["dilations"].ints) != [1, 1]:
            return None
        kernel = numpy_helper.to_array(weights[node.input[1]]).transpose(0, 2, 3, 1) * gain.astype(np.float32)
        node.input[1] = f"{node.output[0]}/rows"
        changed.initializer.append(
            numpy_helper.from_array(kernel.reshape(len(kernel), 1, kernel.shape[1], -1), node.input[1])
        )
        for name in ("kernel_shape", "strides", "pads"):
            given[name].ints[:] = [side * (bands if axis % 2 else 1) for axis, side in enumerate(given[name].ints)]
    read = {name for node in changed.node for name in node.input}
    for tensor in [tensor for tensor in changed.initializer if tensor.name not in read]:
        changed.initializer.remove(tensor)
    return changed
