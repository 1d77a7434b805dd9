"""What an export's paths and settings ask for, checked before any slow work."""

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

import msgspec
import numpy as np

from odtk.deploy.settings import ExportSettings
from odtk.errors import OdtkError, option
from odtk.inference.runtimes.base import CHECKPOINT, runtime_kind
from odtk.inference.runtimes.export_format import MAX_BATCH, MAX_SIDE

MAX_OBJECTS = 3500  # with a block of new candidates, they must fit TensorRT's largest TopK, of 3840
_MIN_SCORE_THRESHOLD = 1e-6
_FORMAT_OF_BACKEND = {"onnxruntime": "onnx", "tensorrt": "tensorrt", "python": None}  # Python runs either
_PRECISION_SETTINGS = ("full_precision", "fp16", "int8")
_GRAPH_SETTINGS = ("size", *_PRECISION_SETTINGS, "score_threshold", "max_objects", "images")


@dataclass(frozen=True)
class ExportPlan:
    model: Path
    out: Path
    settings: ExportSettings
    source_format: str  # torch, onnx or tensorrt, as `runtime_kind` names them
    output_format: str  # of the model's own file: onnx or tensorrt
    to: str  # onnx, tensorrt, triton or deepstream
    name: str  # of the model in a folder

    @property
    def from_checkpoint(self) -> bool:
        return self.source_format == CHECKPOINT

    @property
    def builds_engine(self) -> bool:
        return self.output_format == "tensorrt" and self.source_format != "tensorrt"

    @property
    def is_for_trtexec(self) -> bool:
        return (self.to, self.output_format) == ("tensorrt", "onnx")

    @property
    def batch_sizes(self) -> tuple[int, int, int]:
        """The smallest, the usual and the largest. Triton does not pad a batch, so its engines take single images."""
        smallest, usual, largest = self.settings.dynamic_batch_opts
        return 1 if self.to == "triton" else smallest, usual, largest


def _plain(value: Any) -> Any:
    """A NumPy number or array, or a path, as JSON would hold it."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return [_plain(each) for each in value] if isinstance(value, tuple | list) else value


def check_settings(settings: ExportSettings) -> ExportSettings:
    """The settings in their declared types, if they are valid and go together."""
    values = {}
    for name, declared in get_type_hints(ExportSettings).items():
        value = _plain(getattr(settings, name))
        value = [value] if name == "size" and isinstance(value, int | float) else value
        try:
            values[name] = msgspec.convert(value, declared, dec_hook=lambda kind, text: kind(text))
        except msgspec.ValidationError as error:
            raise OdtkError(f"{option(name, getattr(settings, name))}: {error}") from error
    settings = dataclasses.replace(settings, **values)

    def check(name: str, is_valid: bool, rule: str) -> None:
        if not is_valid:
            raise OdtkError(f"{option(name, values[name])}: {rule}")

    if len(precisions := [option(name) for name in _PRECISION_SETTINGS if values[name]]) > 1:
        raise OdtkError(f"{' and '.join(precisions)}: give only one")
    if settings.int8 != bool(settings.calibration_images or settings.calibration_table):
        int8, images, table = map(option, ("int8", "calibration_images", "calibration_table"))
        raise OdtkError(f"{int8} goes with {images} or {table}, and they with it")
    check("calibration_batches", settings.calibration_batches >= 1, "must be at least 1")
    smallest, usual, largest = settings.dynamic_batch_opts
    in_order = 1 <= smallest <= usual <= largest <= MAX_BATCH
    check("dynamic_batch_opts", in_order, f"must be the smallest, usual and largest batch, from 1 to {MAX_BATCH}")
    if settings.score_threshold is not None:
        check("score_threshold", _MIN_SCORE_THRESHOLD <= settings.score_threshold < 1, "must be over 0 and under 1")
    if settings.max_objects is not None:
        check("max_objects", 1 <= settings.max_objects <= MAX_OBJECTS, f"must be from 1 to {MAX_OBJECTS}")
    if settings.size is not None:
        fits = len(settings.size) in (1, 2) and all(1 <= side <= MAX_SIDE for side in settings.size)
        check("size", fits, f"must be [HEIGHT] WIDTH, each from 1 to {MAX_SIDE}")
    if settings.name is not None:
        is_plain = re.fullmatch(r"[A-Za-z0-9_-][A-Za-z0-9_.-]*", settings.name) is not None
        check("name", is_plain, "use only letters, digits, '_', '-' and '.'")
    if settings.backend is not None:
        check(
            "backend",
            settings.backend != "pytorch",
            "that backend loads TorchScript, which PyTorch no longer writes; leave this out to serve the model as ONNX",
        )
        check("backend", settings.backend in _FORMAT_OF_BACKEND, f"must be one of {', '.join(_FORMAT_OF_BACKEND)}")
        check("backend", settings.to == "triton", f"is for {option('to', 'triton')}")
    return settings


def plan_export(model: Path, out: Path, settings: ExportSettings) -> ExportPlan:
    if not model.is_file():
        raise OdtkError(f"{model}: no such model file")
    source_format, by_suffix = runtime_kind(model), runtime_kind(out)
    to = settings.to or by_suffix
    if to in ("triton", "deepstream"):
        if out.exists() and not out.is_dir():
            raise OdtkError(f"{out}: is a file, but {option('to', to)} writes a folder")
        keeps_engine = to == "triton" and source_format == "tensorrt"
        output_format = _FORMAT_OF_BACKEND.get(settings.backend or "") or ("tensorrt" if keeps_engine else "onnx")
    elif by_suffix in ("onnx", "tensorrt") and to in (by_suffix, "tensorrt"):
        output_format = by_suffix
    else:
        raise OdtkError(
            f"{out}: must end in .onnx, .plan or .engine, "
            f"or be a folder for {option('to', 'triton')} or {option('to', 'deepstream')}"
        )
    name = settings.name or re.sub(r"[^A-Za-z0-9_-]", "_", model.stem)
    plan = ExportPlan(model, out, settings, source_format, output_format, to, name)

    if not plan.from_checkpoint:
        is_copied = to == "triton" and output_format == source_format
        if not (plan.builds_engine or is_copied):
            raise OdtkError(f"{model}: is already exported, and cannot become that; give the checkpoint")
        if given := [each for each in _GRAPH_SETTINGS if getattr(settings, each)]:
            raise OdtkError(f"{option(given[0])}: {model} is already exported; give the checkpoint")
    return plan
