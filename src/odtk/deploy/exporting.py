"""From a checkpoint, or an earlier export, to files for deployment."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from msgspec.structs import replace

from odtk._utils.atomic import replacing
from odtk.deploy import deepstream, triton
from odtk.deploy.calibration import calibrate, sample_frames
from odtk.deploy.comparison import Agreement, compare, generated_frame
from odtk.deploy.engine import build_engine, choose_library
from odtk.deploy.graph import assemble
from odtk.deploy.planning import Plan, describe
from odtk.deploy.settings import ExportSettings
from odtk.deploy.torchscript import TorchScriptRuntime, to_torchscript
from odtk.deploy.tracing import trace
from odtk.errors import OdtkError
from odtk.inference.runtimes.base import Runtime
from odtk.inference.runtimes.export_format import ExportedRuntime, ExportInfo
from odtk.inference.runtimes.onnx import OnnxRuntime, with_free_size
from odtk.inference.runtimes.tensorrt import TensorRTRuntime, engine_info
from odtk.inference.runtimes.torch import TorchRuntime
from odtk.models.checkpoint import Checkpoint, load_checkpoint

logger = logging.getLogger(__name__)

_IMAGES_COMPARED = 4


@dataclass(frozen=True)
class Export:
    """What was written. `agreement` is None for an engine without a GPU, and for a file that was only copied."""

    path: Path
    info: ExportInfo
    agreement: Agreement | None
    comparison: str  # the same in words

    def __str__(self) -> str:
        info = self.info
        return f"{self.path}: {info.precision.upper()}, {info.size[1]} x {info.size[0]} pixels\n{self.comparison}"


def run(model: Path, out: Path, plan: Plan, settings: ExportSettings) -> Export:
    if plan.to == "triton":
        triton.check_repository(out, plan.name)
    builds = plan.form == "tensorrt" and plan.source != "tensorrt"
    if builds:
        choose_library()
    checkpoint = load_checkpoint(model) if plan.source == "torch" else None
    info = describe(checkpoint.spec, plan, settings) if checkpoint else _earlier(model, plan, settings)
    if settings.rotated_bbox and not info.spec.rotated:
        raise OdtkError(f"--rotated-bbox: {model} was trained on upright boxes")
    if plan.to == "deepstream":
        deepstream.check_input(info.spec.input, model)
    images = settings.images or settings.calibration_images
    frames = list(sample_frames(images, info, _IMAGES_COMPARED)) if images else []  # a bad image stops us early

    content, info = _convert(checkpoint, info, settings) if checkpoint else (model.read_bytes(), info)
    if builds:
        content, info = build_engine(content, info, settings.dynamic_batch_opts, settings.verbose)
    path = _write(out, content, info, plan, settings)

    if plan.form == "tensorrt" and not torch.cuda.is_available():
        return Export(out, info, None, "Not compared with the checkpoint: an engine runs only on an NVIDIA GPU.")
    if not checkpoint and not builds:
        return Export(out, info, None, f"The model is a copy of {model}.")
    reference: Runtime = TorchRuntime(checkpoint, "cpu", full_precision=True) if checkpoint else OnnxRuntime(model)
    agreement = compare(reference, _opened(path, info, plan), frames or [generated_frame(info)])
    where = f"{len(frames)} image(s) of {images}" if frames else "a generated picture"
    if agreement.matched < 0.9 and info.precision != "fp32":
        logger.warning(
            "Many boxes differ at this precision. Score the export with `odtk infer --annotations` before using it."
        )
    return Export(out, info, agreement, f"Against {model} on {where}: {agreement}.")


def _earlier(model: Path, plan: Plan, settings: ExportSettings) -> ExportInfo:
    if plan.source == "tensorrt":
        return engine_info(model.read_bytes(), model)
    info = OnnxRuntime(model, "cpu").info
    if (
        plan.form == "tensorrt"
        and info.target == "onnx"
        and (info.precision == "int8" or info.dtype not in ("uint8", "float32"))
    ):
        raise OdtkError(f"{model}: has unsigned or 16-bit integers, which TensorRT does not take; give the checkpoint")
    return replace(info, max_batch=settings.dynamic_batch_opts[2])


def _convert(checkpoint: Checkpoint, info: ExportInfo, settings: ExportSettings) -> tuple[bytes, ExportInfo]:
    if info.target == "torchscript":
        return to_torchscript(checkpoint.network(), info)
    parts, ranges = trace(checkpoint.network(), info.size), {}
    info = replace(info, takes_smaller=info.target == "onnx" and parts.any_size)
    if info.precision == "int8":
        count = settings.calibration_batches * info.max_batch
        ranges = calibrate(parts.body, info, settings.calibration_images, count, settings.calibration_table)
    return assemble(parts, info, ranges).SerializeToString(), info


def _write(out: Path, content: bytes, info: ExportInfo, plan: Plan, settings: ExportSettings) -> Path:
    """Returns where the model's own file went."""
    if plan.to == "deepstream":
        return deepstream.write_deepstream(out, plan.name, content, info, settings.dynamic_batch_opts[0])
    if plan.to == "triton":
        python = settings.backend == "python"
        if info.builder.startswith("tensorrt_rtx") and not python:
            logger.warning("Triton's tensorrt backend cannot load an engine of TensorRT-RTX: add --backend python.")
        if info.takes_smaller:
            content = with_free_size(content)
        return triton.write_repository(out, plan.name, content, info, plan.form, python)
    with replacing(out) as scratch:
        scratch.write_bytes(content)
    return out


def _opened(path: Path, info: ExportInfo, plan: Plan) -> ExportedRuntime:
    if plan.form == "pytorch":
        return TorchScriptRuntime(path, info)
    return TensorRTRuntime(path) if plan.form == "tensorrt" else OnnxRuntime(path)
