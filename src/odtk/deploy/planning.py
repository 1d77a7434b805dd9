"""What an export's paths and options ask for, checked before any slow work."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from odtk.deploy.settings import ExportSettings
from odtk.errors import OdtkError, option
from odtk.inference.runtimes.base import runtime_kind
from odtk.inference.runtimes.export_format import ExportInfo, Precision, Target
from odtk.spec import SCORING_THRESHOLD, ModelSpec

logger = logging.getLogger(__name__)

LARGEST_SIDE, MOST_OBJECTS, LARGEST_BATCH = 8192, 3500, 1024  # TensorRT sorts at most 3840 values
RETINANET_SIDE = 1280
_USUAL_BACKEND = {"torch": "pytorch", "onnx": "onnxruntime", "tensorrt": "tensorrt"}
_GRAPH_OPTIONS = ("size", "full_precision", "fp16", "int8", "score_threshold", "max_objects", "images")


@dataclass(frozen=True)
class Plan:
    source: str  # torch, onnx or tensorrt
    to: str  # onnx, tensorrt, triton or deepstream
    form: str  # what the model becomes, named by its Triton backend: pytorch, onnxruntime or tensorrt
    name: str


def plan(model: Path, out: Path, settings: ExportSettings) -> Plan:
    if not model.is_file():
        raise OdtkError(f"{model}: no such model file")
    source, suffix = runtime_kind(model), runtime_kind(out)
    to = settings.to or suffix
    if to in ("triton", "deepstream"):
        if out.exists() and not out.is_dir():
            raise OdtkError(f"{out}: is a file, but --to {to} writes a folder")
    elif suffix == "torch" or to not in (suffix, "tensorrt"):
        raise OdtkError(
            f"{out}: must end in .onnx, .plan or .engine, or be a folder for --to triton or --to deepstream"
        )
    elif out.is_dir():
        raise OdtkError(f"{out}: is a folder")
    if settings.backend not in (None, "python", *_USUAL_BACKEND.values()):
        raise OdtkError(f"--backend {settings.backend}: must be pytorch, onnxruntime, tensorrt or python")
    if settings.backend and to != "triton":
        raise OdtkError("--backend: is for --to triton")

    form = "onnxruntime" if to == "deepstream" else _USUAL_BACKEND[source if to == "triton" else suffix]
    if settings.backend == "python":
        form = form.replace("pytorch", "onnxruntime")
    elif settings.backend:
        form = settings.backend
    if source != "torch":
        if not ((source, form) == ("onnx", "tensorrt") or (to == "triton" and form == _USUAL_BACKEND[source])):
            raise OdtkError(f"{model}: is already exported, and cannot become that; give the checkpoint")
        if given := [field for field in _GRAPH_OPTIONS if getattr(settings, field) not in (None, False)]:
            raise OdtkError(f"{option(given[0])}: {model} is already exported; give the checkpoint")
    if form == "pytorch" and (settings.fp16 or settings.int8):
        raise OdtkError(
            "Triton's PyTorch backend gets FP32 only; for another precision add --backend tensorrt or onnxruntime"
        )

    _check_options(settings)
    name = settings.name or re.sub(r"[^A-Za-z0-9_-]", "_", model.stem)
    if not re.fullmatch(r"[A-Za-z0-9_-][A-Za-z0-9_.-]*", name):
        raise OdtkError(f"--name {name}: use only letters, digits, '_', '-' and '.'")
    return Plan(source, to, form, name)


def _check_options(settings: ExportSettings) -> None:
    if len(given := [field for field in ("full_precision", "fp16", "int8") if getattr(settings, field)]) > 1:
        raise OdtkError(f"{' and '.join(map(flag, given))}: give only one")
    if settings.int8 != bool(settings.calibration_images or settings.calibration_table):
        raise OdtkError("--int8 goes with --calibration-images or --calibration-table, and they with it")
    if settings.calibration_batches < 1:
        raise OdtkError(f"--calibration-batches {settings.calibration_batches}: must be at least 1")
    batches = list(settings.dynamic_batch_opts)
    if len(batches) != 3 or sorted([1, *batches, LARGEST_BATCH]) != [1, *batches, LARGEST_BATCH]:
        raise OdtkError(f"--dynamic-batch-opts: must be the least, usual and largest batch, from 1 to {LARGEST_BATCH}")
    if settings.score_threshold is not None and not 1e-6 <= settings.score_threshold < 1:
        raise OdtkError(f"--score-threshold {settings.score_threshold}: must be over 0 and under 1")
    if settings.max_objects is not None and not 1 <= settings.max_objects <= MOST_OBJECTS:
        raise OdtkError(f"--max-objects {settings.max_objects}: must be from 1 to {MOST_OBJECTS}")


def describe(spec: ModelSpec, plan: Plan, settings: ExportSettings) -> ExportInfo:
    """The export that these options make of a checkpoint."""
    target: Target = "torchscript" if plan.form == "pytorch" else "onnx"
    if plan.to == "deepstream":
        target = "deepstream"
    elif "tensorrt" in (plan.to, plan.form):
        target = "tensorrt"
    half = settings.fp16 or (target in ("tensorrt", "deepstream") and not settings.full_precision)
    precision: Precision = "int8" if settings.int8 else "fp16" if half else "fp32"
    # TensorRT and Triton's PyTorch backend take no other kind of whole number, and DeepStream gives floats.
    own_type = spec.input.dtype == "uint8" or (target == "onnx" and spec.input.dtype != "float64")
    return ExportInfo(
        spec,
        _size(spec, settings),
        spec.input.dtype if own_type and target != "deepstream" else "float32",
        precision,
        settings.score_threshold or SCORING_THRESHOLD,
        settings.max_objects or 1000,
        target,
        max_batch=settings.dynamic_batch_opts[2],
    )


def _size(spec: ModelSpec, settings: ExportSettings) -> tuple[int, int]:
    if settings.size is None:
        sides = [RETINANET_SIDE] if spec.arch == "retinanet" else list(spec.input.height_width)
    else:
        sides = [settings.size] if isinstance(settings.size, int) else list(settings.size)
    if len(sides) not in (1, 2) or not all(1 <= side <= LARGEST_SIDE for side in sides):
        raise OdtkError(f"--size {' '.join(map(str, sides))}: must be [HEIGHT] WIDTH, each from 1 to {LARGEST_SIDE}")
    size = spec.input.padded(sides[0]), spec.input.padded(sides[-1])
    if size != (sides[0], sides[-1]):
        logger.warning(
            f"The size is rounded up to {size[0]} {size[1]}, as this model takes multiples of {spec.input.multiple}."
        )
    return size
