"""An ONNX file or an engine by itself. A graph for trtexec also gets a file with its metadata."""

import logging
import shlex
from pathlib import Path

from msgspec.structs import replace

from odtk.deploy.plan import ExportPlan
from odtk.deploy.targets.files import check_ours, onnx_metadata, replace_files
from odtk.inference.runtimes.export_format import INPUT, ExportInfo
from odtk.inference.runtimes.tensorrt import holds_metadata, metadata_path

logger = logging.getLogger(__name__)

_METADATA_START = b'{"spec":'


def check(plan: ExportPlan, info: ExportInfo) -> None:
    overwrite = plan.settings.overwrite
    check_ours(plan.out, onnx_metadata if plan.output_format == "onnx" else holds_metadata, overwrite)
    if plan.is_for_trtexec:
        check_ours(metadata_path(plan.out), lambda content: content.startswith(_METADATA_START), overwrite)


def write(plan: ExportPlan, content: bytes, info: ExportInfo) -> Path:
    if not plan.is_for_trtexec:
        replace_files({plan.out: content})
        return plan.out
    beside, engine = metadata_path(plan.out), plan.out.with_suffix(".plan")
    replace_files({plan.out: content, beside: replace(info, min_batch=plan.batch_sizes[0]).encode().encode()})
    shapes = [
        f"--{kind}Shapes={INPUT}:{'x'.join(map(str, (batch, *info.input_shape)))}"
        for kind, batch in zip(("min", "opt", "max"), plan.batch_sizes, strict=True)
    ]
    command = shlex.join(["trtexec", f"--onnx={plan.out}", f"--saveEngine={engine}", "--stronglyTyped", *shapes])
    if engine.is_file() and not holds_metadata(engine.read_bytes()):
        logger.warning(f"{engine} is older than this graph. Build it again, since {beside.name} describes the new one.")
    logger.info(f"Build the engine with this command, and keep {beside.name} beside it:\n{command}")
    return plan.out
