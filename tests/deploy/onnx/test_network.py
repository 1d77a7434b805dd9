import pytest
import torch

from odtk.deploy import export
from odtk.deploy.onnx import tracing
from odtk.inference.runtimes.onnx import OnnxRuntime
from odtk.inference.runtimes.torch import TorchRuntime
from odtk.models.checkpoint import Checkpoint, save_checkpoint
from odtk.models.network import Network, build_body
from odtk.models.optimize.fold import fold_layers
from odtk.spec import AnchorSpec, Category, InputSpec, ModelSpec, Size
from tests.exports import TINY_CHECKPOINT, assert_same

CATEGORIES = Category(1, "a"), Category(2, "b")
RGB = InputSpec((128, 256), multiple=128)
FIVE_BANDS = InputSpec((96, 128), dtype="uint16", mean=(900.0,) * 5, std=(200.0,) * 5)


def untrained(path, spec):
    """Random layers, with batch norm fitted to noise, and two images of that noise."""
    torch.manual_seed(0)
    network, given = Network(spec, build_body(spec)).requires_grad_(False), spec.input
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    pixels = torch.randn(2, *given.height_width, given.bands) * torch.tensor(given.std) + torch.tensor(given.mean)
    network.train()(pixels)
    body = network.eval().body
    checkpoint = Checkpoint(spec, body.state_dict(), fold_layers(body))
    save_checkpoint(checkpoint, path)
    return checkpoint, pixels[:1].clip(0, 255 if given.dtype == "uint8" else None).numpy().astype(given.dtype)


def check_export(folder, spec):
    """Export random layers, at a threshold that lies in a gap between their best scores."""
    checkpoint, pixels = untrained(folder / "model.pth", spec)
    best = checkpoint.network()(torch.from_numpy(pixels)).logits.flatten().topk(200).values.sigmoid()
    gaps = best[99:-1] - best[100:]
    threshold = float(best[100 + gaps.argmax()] + gaps.max() / 2)
    done = export(folder / "model.pth", folder / "model.onnx", size=spec.input.height_width, score_threshold=threshold)
    runtime, expected = OnnxRuntime(done.path), TorchRuntime(checkpoint, "cpu", True)
    for found in runtime(pixels.repeat(2, 0), threshold):
        assert_same(found, expected(pixels, threshold)[0])
        assert found.boxes[:, 4].any() == spec.rotated
    return runtime, expected, pixels


@pytest.fixture
def _without_pytorchs_exporter(monkeypatch):
    """Starting it would double the time of `odtk export`."""
    monkeypatch.delattr(torch.onnx, "export")
    monkeypatch.delattr(tracing, "export_module")


@pytest.mark.usefixtures("_without_pytorchs_exporter")
@pytest.mark.parametrize(("backbone", "rotated"), [("MobileNetV2FPN", True), ("ResNet18FPN", False)])
def test_retinanet_gives_the_checkpoints_boxes(tmp_path, backbone, rotated):
    spec = ModelSpec("retinanet", (backbone,), CATEGORIES, RGB, rotated, anchors=AnchorSpec())
    assert check_export(tmp_path, spec)[0].info.takes_smaller


@pytest.mark.usefixtures("_without_pytorchs_exporter")
def test_the_default_model_needs_no_exporter(tmp_path):
    assert export(TINY_CHECKPOINT, tmp_path / "model.onnx").agreement.ious.min() > 0.999


def test_a_backbone_that_cannot_be_folded_goes_through_pytorchs_exporter(tmp_path):
    spec = ModelSpec("small", ("mobilenetv3_small_050",), CATEGORIES, FIVE_BANDS, rotated=False)
    runtime, expected, pixels = check_export(tmp_path, spec)
    threshold = runtime.min_score_threshold
    assert_same(runtime(pixels, threshold, [Size(90, 64)])[0], expected(pixels[:, :64, :96].copy(), threshold)[0])
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
