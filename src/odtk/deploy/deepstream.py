"""What DeepStream 9's `nvinfer` needs: the model, its config, its labels and a box parser."""

from pathlib import Path

from odtk._utils.atomic import replacing
from odtk.errors import OdtkError
from odtk.inference.runtimes.export_format import ExportInfo
from odtk.spec import InputSpec

_COLOUR_FORMATS = {3: 0, 1: 2}  # by the number of bands: RGB, GRAY


def check_input(spec: InputSpec, name: object) -> None:
    if spec.dtype != "uint8" or spec.bands not in _COLOUR_FORMATS:
        raise OdtkError(
            f"{name}: takes {spec.bands} band(s) of {spec.dtype}, but DeepStream gives 8-bit colour or grey"
        )


def write_deepstream(folder: Path, name: str, graph: bytes, info: ExportInfo, batch: int) -> Path:
    """Returns where the graph went. `nvinfer` builds its own engine from it, on the first run."""
    spec = info.spec
    config = f"""\
# Written by odtk export. Build the parser first: make -f odtk_parser.mk
[property]
onnx-file={name}.onnx
labelfile-path={name}.labels.txt
# To skip the build at each start, add model-engine-file with the path that nvinfer logs. Remove it after a new export.
batch-size={batch}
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
# NMS is in the graph.
cluster-mode=4
custom-lib-path=libodtk_parser.so
parse-bbox-func-name=NvDsInferParseOdtk{"Heading" if spec.heading else ""}

[class-attrs-all]
pre-cluster-threshold={max(spec.score_threshold, info.score_threshold):.3g}
topk={info.capacity}
"""
    labels = "".join(" ".join(each.replace(";", ",").split()) + "\n" for each in spec.names)  # ";" parts two labels
    files = {f"{name}.onnx": graph, f"{name}.nvinfer.txt": config.encode(), f"{name}.labels.txt": labels.encode()}
    files |= {each.name: each.read_bytes() for each in Path(__file__).with_name("templates").glob("odtk_parser.*")}
    for file, content in files.items():
        with replacing(folder / file) as scratch:
            scratch.write_bytes(content)
    return folder / f"{name}.onnx"
