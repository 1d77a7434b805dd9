"""The checkpoint file: a `torch.save` dictionary of tensors and plain values, read without running pickled code."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from odtk._utils.atomic import PathLike, replacing
from odtk.errors import OdtkError
from odtk.models.family import family_of
from odtk.models.network import Network, build_body
from odtk.models.optimize.fold import FoldedBody, FoldedLayer, fold_layers
from odtk.models.retinanet.nvidia_checkpoint import convert_nvidia, is_nvidia
from odtk.models.torch_file import read_torch_file
from odtk.spec import ModelSpec

VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    weights: dict[str, Tensor]  # the body's best state so far
    layers: list[FoldedLayer] | None = None  # the body in folded form, where it has one
    training: dict[str, Any] | None = None  # what resuming needs
    iteration: int = 0  # how far NVIDIA's ODTK had trained it, if the file is one of theirs

    def network(self) -> Network:
        """The model for inference, in float32 on the CPU."""
        if self.layers:
            return Network(self.spec, FoldedBody(self.layers, self.weights)).eval()
        body = build_body(self.spec)
        wanted, found = _shapes(body.state_dict()), _shapes(self.weights)
        if differences := wanted.items() ^ found.items():
            raise OdtkError(
                f"the checkpoint's weights do not fit {' and '.join(self.spec.backbones)} as the installed timm "
                f"builds it, starting at {min(differences)[0]}; install the version of timm that trained it"
            )
        body.load_state_dict(self.weights)
        return Network(self.spec, body).requires_grad_(False).eval()


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


class _StoredFields(msgspec.Struct):
    """The dictionary in the file."""

    odtk_version: int
    spec: str  # JSON
    layers: str = msgspec.field(name="steps")  # JSON
    weights: dict[str, Tensor]
    training: dict[str, Any] | None


def save_checkpoint(checkpoint: Checkpoint, path: PathLike) -> None:
    fields = {
        "odtk_version": VERSION,
        "spec": msgspec.json.encode(checkpoint.spec).decode(),
        "steps": msgspec.json.encode(checkpoint.layers).decode(),
        "weights": checkpoint.weights,
        "training": checkpoint.training,
    }
    content = io.BytesIO()  # torch's own file writer hides the reason when a disk is full
    torch.save(fields, content)
    with replacing(path) as scratch:
        scratch.write_bytes(content.getvalue())


def load_checkpoint(path: PathLike) -> Checkpoint:
    """Read one of our checkpoints or one of NVIDIA's."""
    if not Path(path).is_file():
        raise OdtkError(f"{path}: no such model file")
    fields = read_torch_file(path)
    if is_nvidia(fields):
        theirs = convert_nvidia(fields, path)
        return Checkpoint(theirs.spec, theirs.weights, fold_layers(theirs.body), iteration=theirs.iteration)
    if not isinstance(fields, dict) or not isinstance(fields.get("odtk_version"), int):
        raise OdtkError(f"{path}: is a PyTorch file, but not a checkpoint of odtk or of NVIDIA's ODTK")
    if fields["odtk_version"] > VERSION:
        raise OdtkError(f"{path}: has checkpoint format {fields['odtk_version']}; upgrade odtk, which reads {VERSION}")
    try:
        stored = msgspec.convert(fields, _StoredFields)
        spec = msgspec.json.decode(stored.spec, type=ModelSpec)
        layers = msgspec.json.decode(stored.layers, type=list[FoldedLayer] | None)
        family_of(spec)  # refuses an architecture of a later version
        _check_layers(layers or [], stored.weights)
    except (msgspec.DecodeError, OdtkError) as error:
        raise OdtkError(f"{path}: is not a valid checkpoint: {error}") from error
    return Checkpoint(spec, stored.weights, layers, stored.training)


def _check_layers(layers: list[FoldedLayer], weights: dict[str, Tensor]) -> None:
    for number, layer in enumerate(layers, 1):
        reads_earlier_layers = bool(layer.inputs) and all(0 <= source < number for source in layer.inputs)
        if not reads_earlier_layers or (layer.op == "output") != (number == len(layers)):
            raise OdtkError(f"its layer {number} is out of order")
        if missing := [name for name in layer.weight_names() if name not in weights]:
            raise OdtkError(f"its weights have no {missing[0]}")
