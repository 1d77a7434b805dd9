"""The checkpoint file: a `torch.save` dictionary of tensors and plain values, read without running pickled code."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from odtk._utils.atomic import PathLike, replacing
from odtk.errors import OdtkError
from odtk.models.network import Network, build_body
from odtk.models.optimize.fold import FoldedBody, Step, list_steps
from odtk.models.retinanet.nvidia_checkpoint import read_nvidia
from odtk.spec import ModelSpec

VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    weights: dict[str, Tensor]  # the body's best state so far
    steps: list[Step] | None = None  # the body in folded form, where it has one
    training: dict[str, Any] | None = None  # what resuming needs
    iteration: int = 0  # how far NVIDIA's ODTK had trained it, if the file is one of theirs

    def network(self) -> Network:
        """The model for inference, in float32 on the CPU."""
        if self.steps:
            return Network(self.spec, FoldedBody(self.steps, self.weights)).eval()
        body = build_body(self.spec)
        body.load_state_dict(self.weights)
        return Network(self.spec, body).requires_grad_(False).eval()


def save_checkpoint(checkpoint: Checkpoint, path: PathLike) -> None:
    content = io.BytesIO()  # torch's own file writer hides the reason when a disk is full
    fields = {
        "odtk_version": VERSION,
        "spec": msgspec.json.encode(checkpoint.spec).decode(),
        "steps": msgspec.json.encode(checkpoint.steps).decode(),
        "weights": checkpoint.weights,
        "training": checkpoint.training,
    }
    torch.save(fields, content)
    with replacing(path) as scratch:
        scratch.write_bytes(content.getbuffer())


def _from_nvidia(fields: dict[str, Any], path: PathLike) -> Checkpoint:
    try:
        theirs = read_nvidia(fields)
        body = build_body(spec := theirs.spec())
        return Checkpoint(spec, theirs.weights(body), list_steps(body), iteration=theirs.iteration)
    except OdtkError as error:
        raise OdtkError(f"{path}: not a usable checkpoint of NVIDIA's ODTK: {error}") from error


def _check_sums(path: PathLike) -> None:
    """torch writes checksums but never reads them, and would take damaged weights for good ones."""
    if zipfile.is_zipfile(path):  # NVIDIA's older files are not
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(damaged)


def load_checkpoint(path: PathLike) -> Checkpoint:
    """Read one of our checkpoints or one of NVIDIA's."""
    if not Path(path).is_file():
        raise OdtkError(f"{path}: no such model file")
    try:
        _check_sums(path)
        fields = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file fails in the zip reader or the unpickler, in many ways
        raise OdtkError(f"{path}: not a checkpoint, cut off, damaged, or more than tensors and values") from error
    if isinstance(fields, dict) and {"backbone", "state_dict"} <= fields.keys():
        return _from_nvidia(fields, path)
    if not isinstance(fields, dict) or not isinstance(fields.get("odtk_version"), int):
        raise OdtkError(f"{path}: not an odtk checkpoint")
    if fields["odtk_version"] > VERSION:
        raise OdtkError(f"{path}: has checkpoint format {fields['odtk_version']}; upgrade odtk, which reads {VERSION}")
    try:
        spec = msgspec.json.decode(fields["spec"], type=ModelSpec)
        steps = msgspec.json.decode(fields["steps"], type=list[Step] | None)
        return Checkpoint(spec, fields["weights"], steps, fields["training"])
    except (KeyError, TypeError, msgspec.DecodeError) as error:
        raise OdtkError(f"{path}: damaged checkpoint: {error}") from error
