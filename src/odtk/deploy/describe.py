"""The `ExportInfo` that a plan leads to: the size, types and limits of the graph, with each target's defaults."""

import logging

from msgspec.structs import replace

from odtk.deploy.plan import ExportPlan
from odtk.deploy.targets import deepstream
from odtk.errors import OdtkError
from odtk.inference.runtimes.export_format import MAX_SIDE, ExportInfo, Precision, Target
from odtk.inference.runtimes.onnx import OnnxRuntime
from odtk.inference.runtimes.tensorrt import engine_info
from odtk.models.family import family_of
from odtk.spec import SCORING_THRESHOLD, ModelSpec, Size

logger = logging.getLogger(__name__)

DEFAULT_CAPACITY = 1000
_TENSORRT_INPUT_TYPES = ("uint8", "float32")


def describe_new_export(spec: ModelSpec, plan: ExportPlan) -> ExportInfo:
    """For a plan that starts from a checkpoint."""
    settings, image_type = plan.settings, spec.input.dtype
    target: Target
    if plan.to == "deepstream":
        target, input_type = "deepstream", "float32"  # nvinfer gives nothing else
    elif "tensorrt" in (plan.to, plan.output_format):
        target, input_type = "tensorrt", image_type if image_type in _TENSORRT_INPUT_TYPES else "float32"
    else:
        target, input_type = "onnx", "float32" if image_type == "float64" else image_type
    is_fp16 = settings.fp16 or (target != "onnx" and not settings.full_precision)
    precision: Precision = "int8" if settings.int8 else "fp16" if is_fp16 else "fp32"
    size = _given_size(spec, settings.size) if settings.size else _default_size(spec, target)
    return ExportInfo(
        spec=spec,
        height_width=(size.height, size.width),
        dtype=input_type,
        precision=precision,
        score_threshold=settings.score_threshold or SCORING_THRESHOLD,
        capacity=settings.max_objects or DEFAULT_CAPACITY,
        target=target,
        # TensorRT keeps the graph's types, so layers left in FP32 could make INT8 slower than FP16.
        int8_with_fp16=settings.int8 and target != "onnx",
        max_batch=plan.batch_sizes[-1],
    )


def describe_earlier_export(plan: ExportPlan) -> ExportInfo:
    """For a plan that starts from an ONNX file or an engine."""
    if plan.source_format == "tensorrt":
        return engine_info(plan.model.read_bytes(), plan.model)
    info = OnnxRuntime(plan.model, "cpu").info
    has_unsigned_activations = info.target == "onnx" and info.precision == "int8"
    if plan.builds_engine and (has_unsigned_activations or info.dtype not in _TENSORRT_INPUT_TYPES):
        raise OdtkError(
            f"{plan.model}: has unsigned or 16-bit integers, which TensorRT does not take; give the checkpoint"
        )
    if info.int8_with_fp16 and not plan.builds_engine:
        raise OdtkError(f"{plan.model}: is an INT8 graph for TensorRT; serve its engine, or give the checkpoint")
    return replace(info, max_batch=plan.batch_sizes[-1])


def _given_size(spec: ModelSpec, sides: list[int]) -> Size:
    given = Size(width=sides[-1], height=sides[0])
    size = Size(*map(spec.input.padded, given))
    if size != given:
        logger.warning(
            f"The size is rounded up to {size.height} {size.width}, "
            f"as this model takes multiples of {spec.input.multiple}."
        )
    return size


def _default_size(spec: ModelSpec, target: Target) -> Size:
    if target == "deepstream":
        return deepstream.default_size(spec.input)
    family = family_of(spec)
    size, tile = family.default_export_size(spec.input), family.tile_size
    if size.area > tile**2 or max(size) > MAX_SIDE:  # the checkpoint would run an image of this size in tiles too
        size = Size(min(size.width, tile), min(size.height, tile))
    return Size(*map(spec.input.padded, size))
