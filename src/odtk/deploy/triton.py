"""A Triton model repository: NAME takes image files and asks NAME_network, which takes pixels, for their boxes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from odtk._utils.atomic import replacing
from odtk.errors import OdtkError
from odtk.inference.runtimes.export_format import INPUT, METADATA_KEY, OUTPUTS, ExportInfo
from odtk.inference.runtimes.triton_server import NETWORK, triton_type

TEMPLATES = Path(__file__).with_name("templates")
FILES = {"onnxruntime": "model.onnx", "tensorrt": "model.plan", "pytorch": "model.pt"}  # each backend's default
_HEADER = "# Written by odtk export.\n"
_NOT_SERVED = ("cli", "data", "demo", "deploy", "inspection", "models", "scenes", "tracking", "training")


def check_repository(folder: Path, name: str) -> None:
    """Other models may share the repository, but none is written over unless odtk wrote it."""
    for model in (folder / name, folder / f"{name}{NETWORK}"):
        config = model / "config.pbtxt"
        if model.exists() and not (config.is_file() and config.read_bytes().startswith(_HEADER.strip().encode())):
            raise OdtkError(f"{model}: exists and was not written by odtk export; give another --name")


def write_repository(folder: Path, name: str, content: bytes, info: ExportInfo, usual: str, python: bool) -> Path:
    """Serve a model on its `usual` backend, or else on the Python one. Returns where its file went."""
    network, shapes = f"{name}{NETWORK}", {each: info.output_shape(each) for each in OUTPUTS}
    config = _config(
        network,
        "python" if python else usual,
        info,
        _tensor(
            "input",
            INPUT,
            triton_type(info.dtype),
            (-1, -1, info.input_shape[2]) if info.takes_smaller else info.input_shape,
        ),
        shapes,
        {"file": FILES[usual]} if python else {},
    )
    _write(
        folder / network / "config.pbtxt", config + (_instances(2 if usual == "onnxruntime" else 1) if python else "")
    )
    _write(path := folder / network / "1" / FILES[usual], content)
    if python:
        _write_python(folder / network / "1", "triton_network.py")

    shapes = {"boxes": (-1, 5), "scores": (-1,), "labels": (-1,), "count": (1,)}
    config = _config(name, "python", info, _tensor("input", "image", "STRING", [1]), shapes, {"network": network})
    _write(folder / name / "config.pbtxt", config + _instances(4))
    _write_python(folder / name / "1", "triton_images.py")
    runner = ["onnxruntime\n" if usual == "onnxruntime" else "rich\ntensorrt\ntorch\n"] if python else []
    _write(folder / name / "requirements.txt", "".join([(TEMPLATES / "requirements.txt").read_text(), *runner]))
    return path


def _write(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def _write_python(folder: Path, template: str) -> None:
    """The server gets its own copy of odtk's source, so that it decodes, scales and tiles as `odtk infer` does."""
    _write(folder / "model.py", (TEMPLATES / template).read_bytes())
    source = Path(__file__).parents[1]
    for file in source.rglob("*.py"):
        if (relative := file.relative_to(source)).parts[0] not in _NOT_SERVED:
            _write(folder / "odtk" / relative, file.read_bytes())


def _instances(count: int) -> str:
    """Each is a process. While one waits for the network, another decodes."""
    return f"instance_group {{ kind: KIND_CPU, count: {count} }}\n"


def _tensor(role: str, name: str, kind: str, shape: Sequence[int]) -> str:
    return f'{role} {{ name: "{name}", data_type: TYPE_{kind}, dims: {list(shape)} }}'


def _config(
    name: str,
    backend: str,
    info: ExportInfo,
    given: str,
    shapes: Mapping[str, Sequence[int]],
    parameters: dict[str, str],
) -> str:
    lines = [f'name: "{name}"', f'backend: "{backend}"', f"max_batch_size: {info.max_batch}", given]
    lines += [_tensor("output", each, triton_type(OUTPUTS[each][0]), shape) for each, shape in shapes.items()]
    lines.append("dynamic_batching {}")
    for key, value in {**parameters, METADATA_KEY: info.encode()}.items():
        # The values hold no control characters, so JSON's quoting is also protobuf's.
        lines.append(
            f'parameters {{ key: "{key}", value {{ string_value: {json.dumps(value, ensure_ascii=False)} }} }}'
        )
    return _HEADER + "\n".join(lines) + "\n"
