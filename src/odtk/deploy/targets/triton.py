"""A Triton model repository: NAME takes image files, and asks NAME_network, which takes pixels, for their boxes."""

import hashlib
import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from odtk._utils.atomic import claimed, replacing_folder
from odtk.deploy.plan import ExportPlan
from odtk.deploy.targets.files import CONFIG_HEADER, TEMPLATES, is_our_config, not_ours, write_to_disk
from odtk.errors import OdtkError, option
from odtk.inference.runtimes.export_format import INPUT, METADATA_KEY, OUTPUTS, ExportInfo
from odtk.inference.runtimes.onnx import with_dynamic_size
from odtk.inference.runtimes.tensorrt import PACKAGES, TENSORRT_RTX, holds_metadata, library_of, metadata_path
from odtk.inference.runtimes.triton_server import CHECKSUM_KEY, NETWORK_SUFFIX, triton_type

logger = logging.getLogger(__name__)

_CONFIG, _REQUIREMENTS, _VERSION = "config.pbtxt", "requirements.txt", "1"
_BACKENDS = {"onnx": "onnxruntime", "tensorrt": "tensorrt"}
_MODEL_FILES = {"onnx": "model.onnx", "tensorrt": "model.plan"}  # the name that each backend looks for
# All that any export has put into a model's version folder. Whatever else lies in a model's folder is the user's.
_OUR_VERSION_FILES = {*_MODEL_FILES.values(), "model.odtk.json", "model.pt", "model.py", "odtk", "__pycache__"}
_PACKAGES_NOT_SERVED = ("cli", "deploy", "formats", "inspection", "metrics", "scenes", "tracking", "training")
# Each instance on the Python backend is a process. While one waits for the network, another decodes.
_IMAGE_INSTANCES = 4
_NETWORK_INSTANCES = {"onnx": 2, "tensorrt": 1}

type Files = dict[str, bytes]  # by their paths in a model's folder


def _model_folders(plan: ExportPlan) -> tuple[Path, Path]:
    """Of the model that takes image files, and of the one that takes pixels."""
    return plan.out / plan.name, plan.out / f"{plan.name}{NETWORK_SUFFIX}"


def check(plan: ExportPlan, info: ExportInfo) -> None:
    """Other models may share the repository, but none is written over unless odtk wrote it."""
    if plan.name.endswith(NETWORK_SUFFIX):
        raise OdtkError(f"{plan.name}: odtk keeps names that end in {NETWORK_SUFFIX} for itself; give {option('name')}")
    for folder in _model_folders(plan):
        if not folder.is_dir() or not any(folder.iterdir()):
            continue
        config = folder / _CONFIG
        if not plan.settings.overwrite and not (config.is_file() and is_our_config(config.read_bytes())):
            raise not_ours(folder)
        if later := [each for each in folder.iterdir() if each.name.isdecimal() and int(each.name) > int(_VERSION)]:
            raise OdtkError(f"{later[0]}: Triton would serve this version in place of the new export; move it away")


def write(plan: ExportPlan, content: bytes, info: ExportInfo) -> Path:
    on_python = plan.settings.backend == "python"
    if info.builder.startswith(TENSORRT_RTX) and not on_python:
        logger.warning(
            f"Triton's tensorrt backend cannot load an engine of TensorRT-RTX: add {option('backend', 'python')}."
        )
    folders = image_folder, network_folder = _model_folders(plan)
    network_files = _network_model(network_folder.name, content, info, plan.output_format, on_python)
    image_files = _image_model(image_folder.name, network_folder.name, info)
    runner = _runner_requirements(info, plan.output_format) if on_python else ""
    image_files[_REQUIREMENTS] = ((TEMPLATES / _REQUIREMENTS).read_text() + runner).encode()

    # Neither model takes its place until both are complete, so a full disk never pairs new names with old weights.
    with ExitStack() as stack:
        if plan.out.exists():
            stack.enter_context(claimed(*folders))
            scratches = [stack.enter_context(replacing_folder(folder)) for folder in folders]
        else:
            repository = stack.enter_context(replacing_folder(plan.out))
            scratches = [repository / folder.name for folder in folders]
        for folder, scratch, files in zip(folders, scratches, (image_files, network_files), strict=True):
            _copy_users_files(folder, scratch)
            for file, data in files.items():
                write_to_disk(scratch / file, data)
    return network_folder / _VERSION / _MODEL_FILES[plan.output_format]


def _copy_users_files(folder: Path, scratch: Path) -> None:
    """Such as warm-up data, or a packed Python environment."""
    ours = {folder: {_CONFIG, _REQUIREMENTS}, folder / _VERSION: _OUR_VERSION_FILES}
    if folder.is_dir():
        shutil.copytree(folder, scratch, symlinks=True, ignore=lambda at, _: ours.get(Path(at), ()), dirs_exist_ok=True)
        if (scratch / _VERSION).is_symlink():  # writing through it would change the old model before the new is whole
            (scratch / _VERSION).unlink()


def _network_model(name: str, content: bytes, info: ExportInfo, model_format: str, on_python: bool) -> Files:
    model_file = _MODEL_FILES[model_format]
    input_shape = (-1, -1, info.input_shape[2]) if info.takes_smaller else info.input_shape
    tensors = [_tensor("input", INPUT, triton_type(info.dtype), input_shape)]
    tensors += [_output(each, info.output_shape(each)) for each in OUTPUTS]
    parameters = {CHECKSUM_KEY: hashlib.sha256(content).hexdigest()}
    files = {f"{_VERSION}/{model_file}": with_dynamic_size(content) if info.takes_smaller else content}
    if model_format == "tensorrt" and not holds_metadata(content):
        files[f"{_VERSION}/{metadata_path(model_file)}"] = info.encode().encode()
    if not on_python:
        return files | {_CONFIG: _config(name, _BACKENDS[model_format], info, tensors, parameters)}
    parameters["file"] = model_file
    config = _config(name, "python", info, [*tensors, _instances(_NETWORK_INSTANCES[model_format])], parameters)
    return files | {_CONFIG: config} | _python_model("triton_network.py")


def _image_model(name: str, network: str, info: ExportInfo) -> Files:
    shapes = {"boxes": (-1, 5), "scores": (-1,), "labels": (-1,), "count": (1,)}
    lines = [_tensor("input", "image", "STRING", [1]), *(_output(each, shape) for each, shape in shapes.items())]
    config = _config(name, "python", info, [*lines, _instances(_IMAGE_INSTANCES)], {"network": network})
    return {_CONFIG: config} | _python_model("triton_images.py")


def _runner_requirements(info: ExportInfo, model_format: str) -> str:
    """What the Python backend needs to run the network itself."""
    if model_format == "onnx":
        return (TEMPLATES / "requirements-onnx.txt").read_text()
    version = info.builder.partition(" ")[2]  # an engine runs only on the version that built it
    return f"{PACKAGES[library_of(info)]}{'==' if version else ''}{version}\ntorch\n"


def _python_model(template: str) -> Files:
    """The server gets its own copy of odtk's source, so that it decodes, scales and tiles as `odtk infer` does."""
    files, package = {f"{_VERSION}/model.py": (TEMPLATES / template).read_bytes()}, Path(__file__).parents[2]
    for file in package.rglob("*.py"):
        if (relative := file.relative_to(package)).parts[0] not in _PACKAGES_NOT_SERVED:
            files[f"{_VERSION}/odtk/{relative.as_posix()}"] = file.read_bytes()
    return files


def _instances(count: int) -> str:
    return f"instance_group {{ kind: KIND_CPU, count: {count} }}"


def _tensor(role: str, name: str, data_type: str, shape: Sequence[int]) -> str:
    return f'{role} {{ name: "{name}", data_type: TYPE_{data_type}, dims: {list(shape)} }}'


def _output(name: str, shape: Sequence[int]) -> str:
    return _tensor("output", name, triton_type(OUTPUTS[name][0]), shape)


def _config(name: str, backend: str, info: ExportInfo, lines: Sequence[str], parameters: Mapping[str, str]) -> bytes:
    head = [CONFIG_HEADER, f'name: "{name}"', f'backend: "{backend}"', f"max_batch_size: {info.max_batch}"]
    # The values hold no control characters, so JSON's quoting is also protobuf's.
    tail = [
        f'parameters {{ key: "{key}", value {{ string_value: {json.dumps(value, ensure_ascii=False)} }} }}'
        for key, value in {**parameters, METADATA_KEY: info.encode()}.items()
    ]
    return "\n".join([*head, *lines, "dynamic_batching {}", *tail, ""]).encode()
