import pytest
import timm

from odtk import OdtkError
from odtk.models.backbones import Backbone

NAME = "mobilenetv3_small_050"


@pytest.mark.parametrize(
    ("error", "message"),
    [(OSError("no route"), "could not be downloaded.*'FILE'.*'random'"), (RuntimeError("none exist"), "not be loaded")],
)
def test_only_a_failed_download_is_called_one(monkeypatch, error, message):
    def create(*_, pretrained, **__):
        if pretrained:
            raise error

    monkeypatch.setattr(timm, "create_model", create)
    with pytest.raises(OdtkError, match=message):
        Backbone(NAME, 3, "imagenet")


def test_a_model_that_timm_cannot_build_is_not_blamed_on_the_network():
    with pytest.raises(OdtkError, match=r"cannot build it.*no_such_tag"):
        Backbone(f"{NAME}.no_such_tag", 3, "imagenet")


def test_a_file_of_something_else_is_named(tmp_path):
    (tmp_path / "notes.safetensors").write_text("my notes")
    with pytest.raises(OdtkError, match=r"notes\.safetensors.*does not hold timm's weights"):
        Backbone(NAME, 3, str(tmp_path / "notes.safetensors"))
