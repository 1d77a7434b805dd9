import pytest
import torch

from odtk import OdtkError
from odtk.detections import Category
from odtk.models.anchor_free.model import PRESETS
from odtk.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from odtk.models.network import Network, build_body
from odtk.models.optimize.fold import list_steps
from odtk.spec import InputSpec, ModelSpec


@pytest.mark.parametrize(
    ("arch", "backbone", "folds"),
    [
        ("small", PRESETS["small"].backbone, True),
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
        save_checkpoint(Checkpoint(spec, network.body.state_dict(), list_steps(network.body)), tmp_path / "m.pth")
        loaded = load_checkpoint(tmp_path / "m.pth")
        assert (loaded.spec, bool(loaded.steps)) == (spec, folds)
        torch.testing.assert_close(loaded.network()(pixels)[:2], network.eval()(pixels)[:2], atol=1e-4, rtol=1e-3)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickled_code_is_never_run(tmp_path):
    torch.save({"odtk_version": 1, "spec": Trap(tmp_path / "ran")}, tmp_path / "m.pth")
    with pytest.raises(OdtkError, match=r"m\.pth: not a checkpoint"):
        load_checkpoint(tmp_path / "m.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_cut_off_file_is_named(cars_model, tmp_path, share):
    content = cars_model.read_bytes()
    (tmp_path / "cut.pth").write_bytes(content[: int(share * len(content))])
    with pytest.raises(OdtkError, match=r"cut\.pth: .*cut off"):
        load_checkpoint(tmp_path / "cut.pth")


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    torch.save({"odtk_version": 99}, tmp_path / "m.pth")
    with pytest.raises(OdtkError, match="upgrade odtk"):
        load_checkpoint(tmp_path / "m.pth")


def test_one_changed_bit_in_the_weights_is_noticed(cars_model, tmp_path):
    content = bytearray(cars_model.read_bytes())
    content[content.index(load_checkpoint(cars_model).weights["laterals.0.1.weight"].numpy().tobytes())] ^= 1
    (tmp_path / "m.pth").write_bytes(content)
    with pytest.raises(OdtkError, match=r"m\.pth: .*damaged"):
        load_checkpoint(tmp_path / "m.pth")
