from pathlib import Path

import pytest
import torch

from odtk import OdtkError
from odtk.detections import Category
from odtk.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from odtk.models.family import family_of
from odtk.models.network import Network, build_body
from odtk.models.optimize.fold import fold_layers
from odtk.spec import InputSpec, ModelSpec

STORED = Path(__file__).parents[1] / "stored" / "checkpoint-1.pth"


@pytest.mark.parametrize(
    ("arch", "backbone", "folds"),
    [
        ("small", family_of("small").default_backbone, True),
        ("large", "resnet18", True),
        ("small", "mobilenetv3_small_100", False),
    ],
)
def test_a_saved_model_answers_as_it_did(tmp_path, arch, backbone, folds):
    torch.manual_seed(0)
    spec = ModelSpec(arch, (backbone,), (Category(3, "船"),), InputSpec((64, 96)))
    network, pixels = Network(spec, build_body(spec)), torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    with torch.no_grad():
        for _ in range(3):  # gives the batch norms statistics to fold
            network(pixels)
        save_checkpoint(Checkpoint(spec, network.body.state_dict(), fold_layers(network.body)), tmp_path / "m.pth")
        loaded = load_checkpoint(tmp_path / "m.pth")
        assert (loaded.spec, bool(loaded.layers)) == (spec, folds)
        torch.testing.assert_close(loaded.network()(pixels)[:2], network.eval()(pixels)[:2], atol=1e-4, rtol=1e-3)


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    torch.save({"odtk_version": 99}, tmp_path / "m.pth")
    with pytest.raises(OdtkError, match="upgrade odtk"):
        load_checkpoint(tmp_path / "m.pth")


@pytest.mark.parametrize("content", [[1], {"conv.weight": torch.ones(1)}])
def test_another_programs_file_is_called_that(tmp_path, content):
    torch.save(content, tmp_path / "m.pth")
    with pytest.raises(OdtkError, match=r"m\.pth: is a PyTorch file, but not a checkpoint of odtk"):
        load_checkpoint(tmp_path / "m.pth")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": {}}, r"its weights have no \S+\.weight"),
        ({"weights": {"a": 1}}, "Expected `Tensor`"),
        ({"spec": "{}"}, "missing required field `arch`"),
        ({"steps": '[{"op": "output", "inputs": [4]}]'}, "layer 1 is out of order"),
        ({"steps": '[{"op": "relu", "inputs": [0]}]'}, "layer 1 is out of order"),
    ],
)
def test_a_wrong_entry_is_named(tmp_path, change, message):
    torch.save(torch.load(STORED) | change, tmp_path / "m.pth")
    with pytest.raises(OdtkError, match=rf"m\.pth: is not a valid checkpoint: .*{message}"):
        load_checkpoint(tmp_path / "m.pth")


def test_saving_keeps_the_stored_keys(tmp_path):
    save_checkpoint(load_checkpoint(STORED), tmp_path / "m.pth")
    saved, stored = torch.load(tmp_path / "m.pth"), torch.load(STORED)
    assert saved.keys() >= stored.keys() and saved["steps"] == stored["steps"]


def test_weights_that_do_not_fit_the_installed_backbone_are_named():
    spec = ModelSpec("small", ("mobilenetv3_small_100",), (Category(1, "a"),), InputSpec((64, 64)))
    weights = build_body(spec).state_dict()
    name, _ = weights.popitem()
    with pytest.raises(OdtkError, match=f"do not fit mobilenetv3_small_100 .* {name}"):
        Checkpoint(spec, weights).network()
