import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F

from odtk.deploy import export
from odtk.images import write_image
from odtk.inference.runtimes.onnx import open_session
from odtk.models.checkpoint import load_checkpoint
from tests.exports import TINY_CHECKPOINT, with_input

MEAN, STD = (180.0, 110.0, 60.0), (30.0, 60.0, 120.0)  # far apart, so that a swapped band or a wrong sign shows


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-5),
        ({"fp16": True}, 3e-3),
        ({"int8": True}, 0.03),
        ({"to": "tensorrt", "int8": True}, 0.03),
        ({"to": "deepstream", "full_precision": True}, 1e-5),
    ],
)
def test_each_way_of_normalising_gives_the_first_convolution_the_same_result(tmp_path, options, tolerance):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 32, 64, 3), np.uint8)
    write_image(picture := tmp_path / "noise.png", pixels[0])
    checkpoint = with_input(TINY_CHECKPOINT, tmp_path / "a.pth", mean=MEAN, std=STD, scale=1.0)
    out = tmp_path if options.get("to") == "deepstream" else tmp_path / "a.onnx"
    info = export(checkpoint, out, size=[32, 64], calibration_images=options.get("int8") and picture, **options).info

    model = onnx.load(tmp_path / "a.onnx")
    first = next(node.output[0] for node in model.graph.node if node.op_type == "Conv")
    model.graph.output.add(name=first)
    session = open_session(model.SerializeToString(), "cpu", integer_kernels=False)
    (found,) = session.run([first], {"pixels": info.as_input(pixels)})

    conv = load_checkpoint(checkpoint).network().body.convs["1"]
    normalised = torch.from_numpy((pixels - MEAN) / STD).float().permute(0, 3, 1, 2)
    wanted = F.conv2d(normalised, conv.weight, conv.bias, conv.layer.stride, conv.layer.padding).numpy()
    inner = np.s_[..., 1:, 1:] if "int8" in options else np.s_[:]  # INT8 pads with grey, not with the mean colour
    np.testing.assert_allclose(found[inner], wanted[inner], atol=tolerance * np.abs(wanted).max())
