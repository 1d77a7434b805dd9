"""The range of each activation on the user's images, which INT8 needs, and the table that keeps them."""

import hashlib
from pathlib import Path

import msgspec
import numpy as np
import onnx

from odtk._utils.atomic import PathLike, replacing
from odtk._utils.console import progress_bar
from odtk.deploy.onnx.builder import Graph, Value, as_model
from odtk.deploy.onnx.precision import Range, calibrated_tensors
from odtk.deploy.samples import sample_inputs
from odtk.errors import OdtkError, option
from odtk.inference.runtimes.export_format import ExportInfo
from odtk.inference.runtimes.onnx import open_session

VERSION = 1


class _Table(msgspec.Struct):
    version: int
    weights: str  # a hash of the network that was measured
    ranges: dict[str, Range]


def calibrate(
    body: onnx.GraphProto, info: ExportInfo, images: PathLike | None, count: int, table: PathLike | None
) -> dict[str, Range]:
    """The ranges on `count` of the images, which are saved to the table. Without images, those in the table."""
    weights, remedy = _weights_hash(body), f"give {option('calibration_images')} to make it"
    saved = _read_table(Path(table)) if table and Path(table).exists() else None  # so no other file is replaced
    if images is None:
        if saved is None:
            raise OdtkError(f"{table}: no such calibration table; {remedy}")
        if saved.weights != weights:
            raise OdtkError(f"{table}: was made for other weights, or by another version of odtk; {remedy} again")
        if not saved.ranges.keys() >= set(calibrated_tensors(body)):
            raise OdtkError(f"{table}: has no range for some layers; {remedy} again")
        return saved.ranges
    ranges = _measure(body, info, images, count)
    if table:
        with replacing(table) as scratch:
            scratch.write_bytes(msgspec.json.format(msgspec.json.encode(_Table(VERSION, weights, ranges))))
    return ranges


def _weights_hash(body: onnx.GraphProto) -> str:
    kernels = {node.input[1] for node in body.node if node.op_type == "Conv"}
    digests = sorted(hashlib.sha256(each.raw_data).digest() for each in body.initializer if each.name in kernels)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _measure(body: onnx.GraphProto, info: ExportInfo, images: PathLike, count: int) -> dict[str, Range]:
    """Min-max calibration. Objects are rare and give the extremes, so clipping moves boxes more than rounding does."""
    names, graph = calibrated_tensors(body), Graph()
    graph.scope, graph.nodes, graph.initializers = "calibration", list(body.node), list(body.initializer)
    extremes = [
        graph.op(kind, Value(graph, name), keepdims=0).reshape(1)
        for name in names
        for kind in ("ReduceMin", "ReduceMax")
    ]
    output = graph.output("extremes", graph.op("Concat", *extremes, axis=0), np.float32, [len(extremes)])
    session = open_session(as_model(graph.finish(body.input, [output])).SerializeToString())
    mean, std = np.array(info.spec.input.mean, np.float32), np.array(info.spec.input.std, np.float32)
    measured = []
    with progress_bar() as bar:
        for sample in bar.track(sample_inputs(images, info, count), total=count, description="calibrating"):
            inputs = ((sample.pixels - mean) / std).transpose(2, 0, 1)[None].astype(np.float32)
            measured.append(session.run(None, {body.input[0].name: inputs})[0])
    if not measured:
        raise OdtkError(f"{images}: these images hold no data to calibrate on")
    lows, highs = np.min(measured, 0)[::2].tolist(), np.max(measured, 0)[1::2].tolist()
    return dict(zip(names, map(Range, lows, highs), strict=True))


def _read_table(path: Path) -> _Table:
    try:
        table = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Table)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise OdtkError(
            f"{path}: not a calibration table of odtk ({error}); TensorRT's own cannot be reused, "
            f"so give another path, and {option('calibration_images')}"
        ) from error
    if table.version > VERSION:
        raise OdtkError(f"{path}: has table format {table.version}; upgrade odtk, which reads {VERSION}")
    if reversed_names := [name for name, (low, high) in table.ranges.items() if low > high]:
        raise OdtkError(f"{path}: the range of {reversed_names[0]} ends before it begins")
    return table
