"""The steps of an export: check, convert, write, verify."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from msgspec.structs import replace

from odtk.deploy.describe import describe_earlier_export, describe_new_export
from odtk.deploy.onnx.calibration import calibrate
from odtk.deploy.onnx.model import assemble
from odtk.deploy.onnx.network import convert_network
from odtk.deploy.plan import ExportPlan
from odtk.deploy.samples import generated_input, sample_inputs
from odtk.deploy.targets import deepstream, model_file, tensorrt, triton
from odtk.deploy.verify import Agreement, compare
from odtk.errors import OdtkError, option
from odtk.inference.batching import NetworkInput
from odtk.inference.runtimes.base import load_runtime
from odtk.inference.runtimes.export_format import ExportedRuntime, ExportInfo
from odtk.inference.runtimes.torch import TorchRuntime
from odtk.models.checkpoint import Checkpoint, load_checkpoint

logger = logging.getLogger(__name__)

# What writes each kind of output. Each has `check(plan, info)`, and `write(plan, content, info)`, which returns where
# the model's own file went.
_WRITERS = {"onnx": model_file, "tensorrt": model_file, "triton": triton, "deepstream": deepstream}
_IMAGES_COMPARED = 4
_WARN_BELOW_MATCHED = 0.9


@dataclass(frozen=True)
class ExportResult:
    """What was written. `agreement` is None for an engine without a GPU, and for a file that was only copied."""

    path: Path
    info: ExportInfo
    agreement: Agreement | None
    comparison: str  # the same in words

    def __str__(self) -> str:
        width, height = self.info.size
        return f"{self.path}: {self.info.precision.upper()}, {width} x {height} pixels\n{self.comparison}"


def run_export(plan: ExportPlan) -> ExportResult:
    settings, writer = plan.settings, _WRITERS[plan.to]
    if plan.builds_engine:
        tensorrt.choose_library()  # says what is missing
    checkpoint = load_checkpoint(plan.model) if plan.from_checkpoint else None
    info = describe_new_export(checkpoint.spec, plan) if checkpoint else describe_earlier_export(plan)
    if settings.rotated_bbox and not info.spec.rotated:
        raise OdtkError(f"{option('rotated_bbox', True)}: {plan.model} was trained on axis-aligned boxes")
    writer.check(plan, info)
    images = settings.images or settings.calibration_images
    samples = list(sample_inputs(images, info, _IMAGES_COMPARED)) if images else []  # a bad image stops us early

    content, info = _to_onnx(checkpoint, info, plan) if checkpoint else (plan.model.read_bytes(), info)
    if plan.builds_engine:
        content, info = tensorrt.build_engine(content, info, plan.batch_sizes, settings.verbose)
    path = writer.write(plan, content, info)

    if plan.output_format == "tensorrt" and not torch.cuda.is_available():
        return ExportResult(plan.out, info, None, "Not compared with the checkpoint: an engine needs an NVIDIA GPU.")
    if not checkpoint and not plan.builds_engine:
        return ExportResult(plan.out, info, None, f"The model is a copy of {plan.model}.")
    agreement = _verify(path, checkpoint, plan, samples or [generated_input(info)])
    compared_on = f"{len(samples)} image(s) of {images}" if samples else "a generated picture"
    return ExportResult(plan.out, info, agreement, f"Against {plan.model} on {compared_on}: {agreement}.")


def _to_onnx(checkpoint: Checkpoint, info: ExportInfo, plan: ExportPlan) -> tuple[bytes, ExportInfo]:
    network, settings, ranges = convert_network(checkpoint.network(), info.size), plan.settings, {}
    info = replace(info, takes_smaller=info.target == "onnx" and network.takes_any_size)
    if info.precision == "int8":
        count = settings.calibration_batches * info.max_batch
        ranges = calibrate(network.body, info, settings.calibration_images, count, settings.calibration_table)
    return assemble(network, info, ranges).SerializeToString(), info


def _verify(path: Path, checkpoint: Checkpoint | None, plan: ExportPlan, samples: list[NetworkInput]) -> Agreement:
    reference = TorchRuntime(checkpoint, "cpu", full_precision=True) if checkpoint else load_runtime(plan.model)
    exported = load_runtime(path)
    assert isinstance(exported, ExportedRuntime)
    agreement = compare(reference, exported, samples)
    if agreement.matched < _WARN_BELOW_MATCHED:
        logger.warning("Many boxes differ in the export. Score it on labelled images before you use it.")
    return agreement
