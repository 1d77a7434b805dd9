"""What DeepStream 9's `nvinfer` needs: the model, its config, its labels and a box parser."""

from operator import methodcaller
from pathlib import Path

import numpy as np

from odtk._utils.atomic import replacing_folder
from odtk.deploy.plan import ExportPlan
from odtk.deploy.targets.files import (
    CONFIG_HEADER,
    TEMPLATES,
    check_ours,
    is_our_config,
    onnx_metadata,
    replace_files,
    write_to_disk,
)
from odtk.errors import OdtkError
from odtk.inference.runtimes.export_format import MAX_SIDE, ExportInfo
from odtk.spec import InputSpec, Size

_COLOUR_FORMATS = {3: 0, 1: 2}  # by the number of bands: RGB, GRAY
_PARSER_FILES = ("odtk_parser.cpp", "odtk_parser.mk")
_USUAL_FRAME = Size(1920, 1080)


def default_size(spec: InputSpec) -> Size:
    """`nvinfer` does not tile: it scales each frame to fit the input. This size gives a frame the model's own scale."""
    if spec.resolution and not (spec.resize or spec.resolution.metres_per_pixel):
        # A frame is taken to show as much as a training image did, whether it is 16:9 or has their shape.
        sizes = [np.multiply(shape, spec.scale_to_fit(shape)) for shape in (_USUAL_FRAME, spec.size)]
    else:
        sizes = [np.multiply(_USUAL_FRAME, spec.scale_for(*_USUAL_FRAME))]
    return Size(*map(spec.padded, np.max(sizes, 0).round().clip(1, MAX_SIDE).tolist()))


def _file_names(name: str) -> tuple[str, str, str]:
    """Of the graph, the config and the labels."""
    return f"{name}.onnx", f"{name}.nvinfer.txt", f"{name}.labels.txt"


def check(plan: ExportPlan, info: ExportInfo) -> None:
    spec, overwrite = info.spec.input, plan.settings.overwrite
    if spec.dtype != "uint8" or spec.bands not in _COLOUR_FORMATS:
        raise OdtkError(
            f"{plan.model}: takes {spec.bands} band(s) of {spec.dtype}, but DeepStream gives 8-bit colour or grey"
        )
    graph, config, labels = (plan.out / each for each in _file_names(plan.name))
    check_ours(graph, lambda content: '"target":"deepstream"' in (onnx_metadata(content) or ""), overwrite)
    check_ours(config, is_our_config, overwrite)
    check_ours(labels, lambda _: config.exists(), overwrite)  # nvinfer allows no comment in it
    for file in _PARSER_FILES:
        first_line = (TEMPLATES / file).read_bytes().splitlines()[0]
        check_ours(plan.out / file, methodcaller("startswith", first_line), overwrite)


def write(plan: ExportPlan, content: bytes, info: ExportInfo) -> Path:
    """`nvinfer` builds its own engine from the graph, on the first run."""
    graph, config, labels = _file_names(plan.name)
    # nvinfer reads one class a line, and takes ";" to part two labels.
    names = "".join(" ".join(each.replace(";", ",").split()) + "\n" for each in info.spec.names)
    files = {graph: content, config: _config(graph, labels, info, plan.batch_sizes[0]).encode(), labels: names.encode()}
    files |= {file: (TEMPLATES / file).read_bytes() for file in _PARSER_FILES}
    if plan.out.exists():
        replace_files({plan.out / file: data for file, data in files.items()})
    else:
        with replacing_folder(plan.out) as scratch:
            for file, data in files.items():
                write_to_disk(scratch / file, data)
    return plan.out / graph


def _config(graph: str, labels: str, info: ExportInfo, batch_size: int) -> str:
    spec = info.spec
    return f"""\
{CONFIG_HEADER} Build the parser first: make -f odtk_parser.mk
[property]
onnx-file={graph}
labelfile-path={labels}
# To skip the build at each start, add model-engine-file with the path that nvinfer logs. Remove it after a new export.
batch-size={batch_size}
gie-unique-id=1
process-mode=1
network-type=0
num-detected-classes={len(spec.categories)}
# The graph sets its own precision ({info.precision}), and normalises the pixels.
strongly-typed=1
network-mode=0
net-scale-factor=1
model-color-format={_COLOUR_FORMATS[spec.input.bands]}
# Stretching a frame would make every angle wrong.
maintain-aspect-ratio=1
symmetric-padding=0
scaling-filter=1
# Without this, nvinfer drops each box that passes the bottom of the frame.
crop-objects-to-roi-boundary=1
# NMS is in the graph.
cluster-mode=4
custom-lib-path=libodtk_parser.so
parse-bbox-func-name=NvDsInferParseOdtk{"Heading" if spec.heading else ""}

[class-attrs-all]
pre-cluster-threshold={max(spec.score_threshold, info.score_threshold):.3g}
topk={info.capacity}
"""
