import numpy as np
import pytest
import torch

from odtk.deploy.onnx import tracing
from odtk.deploy.onnx.builder import as_model
from odtk.inference.runtimes.onnx import open_session

TABLE = torch.arange(12.0).reshape(4, 3) ** 2
RECORDED = {
    "arithmetic": lambda x: (1 - x) * 2 / (x.abs() + 1) + 3 / x.exp() - (-x).sigmoid(),
    "angles": lambda x: torch.atan2(x[..., 0], x[..., 1]) + x[..., 2] % 0.7 + x[..., -1].sin() * x[..., 0].cos(),
    "limits": lambda x: x.clamp(-0.5, 0.2) + x.clamp(min=0) + x.clamp(max=-0.1) + torch.minimum(x, x.round()),
    "conditions": lambda x: torch.where((x < 0) & (x >= -1) | ~(x <= 1), 5.0, (x > 0.5).float()),
    "slices": lambda x: x[:, 1:3, None, :2] * x[..., None, -2:, 1:2].sum(2)[..., None],
    "parts": lambda x: torch.cat([*x.split(3, -1)[::-1], x.unbind(2)[1][..., None], torch.zeros_like(x)], dim=-1),
    "shapes": lambda x: x.permute(0, 2, 1).flatten(1).unflatten(1, (-1, 2)).repeat(1, 1, 2),
    "lookups": lambda x: TABLE[(x > 0).long() * 3].sum(-1).gather(1, (x < 0).long()) * (x * x + 1).rsqrt(),
}


def check(function):
    """Trace on one image, and run on three."""
    inputs = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0))
    graph = tracing.trace(lambda x: [function(x)], [torch.zeros(1, 5, 4)])
    (found,) = open_session(as_model(graph).SerializeToString(), "cpu").run(None, {"input0": inputs.numpy()})
    np.testing.assert_allclose(found, function(inputs), rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_operations_give_pytorchs_values(name, monkeypatch):
    monkeypatch.delattr(tracing, "export_module")
    check(RECORDED[name])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.tanh(),
        lambda x: x.reshape(-1, 4).exp().reshape(x.shape),
        lambda x: x[..., ::2],
        lambda x: (x + 1).mul_(2),
        lambda x: x.div(0.3, rounding_mode="floor"),
        lambda x: x * x.sum().item(),
    ],
)
def test_anything_else_is_left_to_pytorchs_exporter(function, monkeypatch):
    monkeypatch.setattr(tracing, "export_module", lambda *_: "exported")
    assert tracing.trace(lambda x: [function(x)], [torch.zeros(1, 5, 4)]) == "exported"


def test_pytorchs_exporter_leaves_the_batch_open():
    check(lambda x: x.tanh().cumsum(2))
