"""The range of each activation on the user's images, which INT8 needs, and the table that keeps them."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import onnx

from odtk._utils.atomic import PathLike, replacing
from odtk._utils.console import progress_bar
from odtk.deploy.builder import Graph, Value
from odtk.deploy.precision import Range, activations
from odtk.errors import OdtkError
from odtk.images import list_images
from odtk.images.preprocess import rescale
from odtk.images.windows import opened, size_of
from odtk.inference.batching import padded
from odtk.inference.runtimes.export_format import ExportInfo
from odtk.inference.runtimes.onnx import open_session

VERSION = 1


class _Table(msgspec.Struct):
    version: int
    weights: str  # a hash of the network that was measured
    ranges: dict[str, Range]


def sample_frames(folder: PathLike, info: ExportInfo, count: int) -> Iterator[np.ndarray]:
    """Up to `count` inputs (H, W, C) from across a folder. An image too large for one gives several crops."""
    paths, spec, rng = list_images(folder), info.spec.input, np.random.default_rng(0)
    chosen = paths if len(paths) <= count else [paths[index * len(paths) // count] for index in range(count)]
    for path in chosen:
        width, height = size_of(path)
        scale = spec.scale_for(width, height)
        rows, columns = min(height, int(info.size[0] / scale) or 1), min(width, int(info.size[1] / scale) or 1)
        with opened(path, spec) as read:
            for _ in range(min(count // len(chosen), width * height // (rows * columns))):
                left, top = rng.integers([width - columns + 1, height - rows + 1]).tolist()
                if (pixels := read(left, top, columns, rows)) is not None:
                    yield padded(rescale(pixels, scale)[: info.size[0], : info.size[1]], spec, info.size)


def _measure(body: onnx.GraphProto, info: ExportInfo, images: PathLike, count: int) -> dict[str, Range]:
    names, graph = activations(body), Graph()
    graph.nodes, graph.initializers = list(body.node), list(body.initializer)
    ends = [
        graph.op(kind, Value(graph, name), keepdims=0).reshape(1)
        for name in names
        for kind in ("ReduceMin", "ReduceMax")
    ]
    model = graph.model(body.input, {"ends": (graph.op("Concat", *ends, axis=0), np.float32, [len(ends)])})
    session, spec, seen = open_session(model.SerializeToString()), info.spec.input, []
    with progress_bar() as bar:
        for frame in bar.track(sample_frames(images, info, count), total=count, description="calibrating"):
            inputs = (frame - np.array(spec.mean, np.float32)) / np.array(spec.std, np.float32)
            seen.append(session.run(None, {body.input[0].name: inputs.transpose(2, 0, 1)[None].astype(np.float32)})[0])
    if not seen:
        raise OdtkError(f"{images}: these images hold no data to calibrate on")
    # Objects are rare and give the extremes, so clipping even a fifth of a range moves boxes more than rounding does.
    lows, highs = np.min(seen, 0)[::2].tolist(), np.max(seen, 0)[1::2].tolist()
    return dict(zip(names, map(Range, lows, highs), strict=True))


def _read_table(path: Path) -> _Table:
    try:
        table = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Table)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise OdtkError(
            f"{path}: not a calibration table of odtk ({error}); TensorRT's own cannot be reused, "
            "so give another path, and --calibration-images"
        ) from error
    if table.version > VERSION:
        raise OdtkError(f"{path}: has table format {table.version}; upgrade odtk, which reads {VERSION}")
    return table


def calibrate(
    body: onnx.GraphProto, info: ExportInfo, images: PathLike | None, count: int, table: PathLike | None
) -> dict[str, Range]:
    """Ranges from the table, if it is this network's and no images are given. Otherwise measured, and saved to it."""
    kernels = {node.input[1] for node in body.node if node.op_type == "Conv"}
    digests = sorted(hashlib.sha256(each.raw_data).digest() for each in body.initializer if each.name in kernels)
    weights = hashlib.sha256(b"".join(digests)).hexdigest()
    saved = _read_table(Path(table)) if table and Path(table).exists() else None
    if images is None:
        if saved is None:
            raise OdtkError(f"{table}: no such calibration table; give --calibration-images to make it")
        if saved.weights != weights or saved.ranges.keys() != set(activations(body)):
            raise OdtkError(f"{table}: was made for other weights; give --calibration-images to make it again")
        return saved.ranges
    ranges = _measure(body, info, images, count)
    if table:
        with replacing(table) as scratch:
            scratch.write_bytes(msgspec.json.format(msgspec.json.encode(_Table(VERSION, weights, ranges))))
    return ranges
