"""The runtime's buffers and batches, on a stand-in for TensorRT. tests/deploy/targets builds real engines."""

import ctypes
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from msgspec import structs

from odtk.images import read_image
from odtk.inference.runtimes import tensorrt as tensorrt_runtime
from odtk.inference.runtimes.onnx import OnnxRuntime
from tests.exports import assert_same, exported, pictures, reference


class Context:
    """Runs an ONNX file on the memory at the addresses that it is given, for batches of 2 to 4."""

    def __init__(self, runtime):
        self.runtime, self.addresses = runtime, {}
        self.set_tensor_address = self.addresses.__setitem__

    def set_input_shape(self, _name, shape):
        self.pixels = np.empty(shape, np.uint8)
        return 2 <= shape[0] <= 4

    def execute_async_v3(self, _stream):
        ctypes.memmove(self.pixels.ctypes.data, self.addresses["pixels"], self.pixels.nbytes)
        for name, values in self.runtime.outputs(self.pixels).items():
            ctypes.memmove(self.addresses[name], values.ctypes.data, values.nbytes)
        return True


@pytest.mark.parametrize("by_trtexec", [False, True])
def test_any_number_of_images_fits_the_engines_batches(
    cars, cars_model, tmp_path, tmp_path_factory, monkeypatch, by_trtexec
):
    onnx, images = OnnxRuntime(exported(cars_model, tmp_path_factory.getbasetemp())), pictures(cars, 5)
    wanted = [reference(cars_model)(path) for path in images]
    engine = SimpleNamespace(
        create_execution_context=lambda: Context(onnx),
        get_tensor_profile_shape=lambda *_: [[batch, 320, 320, 3] for batch in (2, 2, 4)],
        get_tensor_shape=lambda _: [-1, 1000, 5],
    )
    trt, zeros = Mock(**{"Runtime.return_value.deserialize_cuda_engine.return_value": engine}), torch.zeros
    monkeypatch.setattr(tensorrt_runtime, "import_library", lambda _: (trt, Mock()))
    monkeypatch.setattr(torch, "cuda", SimpleNamespace(is_available=lambda: True, Stream=Mock, stream=nullcontext))
    monkeypatch.setattr(torch, "zeros", lambda *shape, dtype, pin_memory: zeros(*shape, dtype=dtype))
    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor.clone())
    info = structs.replace(onnx.info, takes_smaller=False)  # with other batches than the engine has
    name = "Unnamed Network 0" if by_trtexec else tensorrt_runtime.engine_name(info)
    (tmp_path / "engine.plan").write_text(f"before{name}after")
    (tmp_path / "engine.odtk.json").write_text(info.encode() if by_trtexec else "of an earlier engine")
    found = tensorrt_runtime.TensorRTRuntime(tmp_path / "engine.plan")(np.stack(list(map(read_image, images))), 0.05)
    for each, other in zip(found, wanted, strict=True):
        assert_same(each, other)
