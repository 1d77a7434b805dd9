import pytest
import torch
from msgspec.structs import replace

from odtk import OdtkError
from odtk.models.coder import Targets
from odtk.models.family import family_of
from odtk.models.network import Network, build_body
from odtk.models.transfer import SourceModel
from odtk.spec import Category, ModelSpec, Size

PIXELS = torch.randint(256, (1, 128, 128, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def network_of(arch, names="ab"):
    torch.manual_seed(len(names))
    family, backbone = family_of(arch), family_of("small").default_backbone
    categories = tuple(Category(*each) for each in enumerate(names))
    spec = ModelSpec(arch, (backbone,), categories, family.default_input, anchors=family.default_anchors)
    return Network(spec, build_body(spec)).requires_grad_(False).eval()


def test_inference_weights_spread_the_scores_and_add_the_label_offset_and_can_be_undone():
    network, family = network_of("small"), family_of("small")
    network.body.label_offset[:] = torch.tensor([1.5, -1])
    weights, before = {name: each.clone() for name, each in network.body.state_dict().items()}, network(PIXELS)
    ready = family.to_inference_weights(weights, network.spec)
    torch.testing.assert_close(family.to_training_weights(ready, network.spec), weights)
    network.body.load_state_dict(ready)
    after = network(PIXELS)
    torch.testing.assert_close(after.logits, 1.6 * before.logits)
    moved = network.coder.decode(after.regression, after.priors) - network.coder.decode(before.regression, after.priors)
    torch.testing.assert_close(moved, torch.tensor([1.5, -1, 0, 0, 0]).expand_as(moved), atol=1e-4, rtol=0)


def test_the_label_offset_rotates_with_its_sample_and_is_taken_off_the_targets():
    body = torch.nn.ParameterDict({"label_offset": torch.tensor([1.0, 0])})
    targets = Targets(torch.tensor([[10.0, 20, 5, 4, 1]]), torch.tensor([0]), torch.tensor([0]))
    clockwise_and_doubled = torch.tensor([[[0.0, -2], [2, 0]]])
    assert family_of("small").adjust_targets(body, targets, clockwise_and_doubled).boxes.tolist() == [[10, 18, 5, 4, 1]]


@pytest.mark.parametrize("arch", ["small", "retinanet"])
def test_transfer_keeps_the_boxes_and_the_scores_of_known_classes(arch):
    source, new = network_of(arch), network_of(arch, "bca")
    known = SourceModel(source.spec, source.body.state_dict(), {0: 1, 2: 0})
    new.body.load_state_dict(family_of(arch).transfer_weights(new.body.state_dict(), new.spec, known))
    got, wanted = new(PIXELS), source(PIXELS)
    torch.testing.assert_close((got.logits[..., [2, 0]], got.regression), (wanted.logits, wanted.regression))
    assert got.logits[..., 1].median() < -4  # the new class starts unlikely


def test_retinanets_default_export_holds_a_resized_video_frame():
    family = family_of("retinanet")
    assert family.default_export_size(family.default_input) == Size(1408, 1152)
    assert family.default_export_size(replace(family.default_input, height_width=(1408, 896))) == Size(1152, 1408)
    assert family.default_export_size(replace(family.default_input, resize=None, max_size=None)) == Size(1280, 1280)


def test_an_unknown_architecture_is_named():
    with pytest.raises(OdtkError, match=r"'huge'.*small, large, retinanet"):
        family_of("huge")
