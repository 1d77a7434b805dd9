"""NVIDIA's checkpoints. The layout file gives names, shapes and worked decodes; torchvision gives their backbones."""

import json
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import odtk
from odtk.errors import OdtkError
from odtk.models.checkpoint import load_checkpoint
from odtk.models.optimize.fold import FoldedBody
from odtk.models.retinanet.anchors import STRIDES, cell_anchors
from odtk.spec import AnchorSpec
from tests.nvidia_files import nvidia_fields, nvidia_model


@pytest.fixture(scope="module")
def layout(data):
    return json.loads((data.parent / "cases" / "nvidia_checkpoint_layout.json").read_text())


def loaded(tmp_path, fields, **options):
    torch.save(fields, tmp_path / "theirs.pth", **options)
    return load_checkpoint(tmp_path / "theirs.pth")


@pytest.mark.parametrize("backbone", ["ResNet18FPN", "MobileNetV2FPN"])
def test_the_test_files_have_nvidias_layout(layout, backbone):
    state = nvidia_model([backbone], 3, rotated=True).state_dict()
    assert {name: list(each.shape) for name, each in state.items()} == layout["tensors_for_3_classes_rotated"][backbone]


def test_anchors_are_nvidias(layout):
    for rotated, name in ((False, "axis_aligned"), (True, "rotated_first_nine")):
        x1, y1, x2, y2 = np.array(layout["anchors_x1y1x2y2_at_stride_8"][name]).T
        w, h = x2 - x1 + 1, y2 - y1 + 1
        expected = np.column_stack([x1 + w / 2, y1 + h / 2, w, h, np.full(9, -math.pi / 6 * rotated)])
        np.testing.assert_allclose(cell_anchors(AnchorSpec(), rotated, 8)[:9], expected, atol=2e-3)


@pytest.mark.parametrize("rotated", [False, True])
def test_worked_decodes(layout, tmp_path, rotated):
    coder = loaded(tmp_path, nvidia_fields(["MobileNetV2FPN"], 3, rotated)).network().coder
    anchors, depth = (27, 6) if rotated else (9, 4)
    for case in (each for each in layout["worked_decodes"] if each["rotated"] == rotated):
        classes, boxes = ([torch.zeros(1, anchors * n, 1792 // s, 1792 // s) for s in STRIDES] for n in (3, depth))
        level, anchor, (x, y) = STRIDES.index(case["stride"]), case["anchor"], case["cell_xy"]
        classes[level][0, anchor * 3 + 2, y, x] = 1
        boxes[level][0, anchor * depth : (anchor + 1) * depth, y, x] = torch.tensor(case["outputs"])
        outputs = coder.flatten(classes + boxes)
        ((location, label),) = outputs.logits[0].nonzero().tolist()
        cx, cy, w, h, theta = coder.decode(outputs.regression[0, location], outputs.priors[location]).tolist()
        assert label == 2
        assert [cx - w / 2, cy - h / 2, w, h, theta] == pytest.approx([*case["bbox"], 0][:5], abs=2e-3)


def their_maps(model, images):
    """RetinaNet's forward pass on torchvision's layers."""
    levels = []
    for fpn in model.backbones.values():
        net, maps = fpn.features, [images]
        if hasattr(net, "layer1"):
            stages = [nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1, net.layer2)]
            stages += [net.layer3, net.layer4]
        else:
            stages = [net.features[:7], net.features[7:14], net.features[14:18]]
        for stage in stages:
            maps.append(stage(maps[-1]))
        sums = [fpn.lateral5(maps[3])]
        for lateral, features in ((fpn.lateral4, maps[2]), (fpn.lateral3, maps[1])):
            sums.insert(0, lateral(features) + F.interpolate(sums[0], scale_factor=2))
        levels += [smooth(each) for smooth, each in zip((fpn.smooth3, fpn.smooth4, fpn.smooth5), sums, strict=True)]
        levels += [fpn.pyramid6(maps[3]), fpn.pyramid7(fpn.pyramid6(maps[3]).relu())]
    return [*map(model.cls_head, levels), *map(model.box_head, levels)]


@pytest.mark.parametrize("backbones", [["ResNet18FPN", "MobileNetV2FPN"], ["ResNeXt50_32x4dFPN"]])
@torch.no_grad()
def test_a_loaded_model_gives_the_same_maps(tmp_path, backbones):
    body = loaded(tmp_path, nvidia_fields(backbones, 3, True)).network().body
    assert isinstance(body, FoldedBody)
    images = torch.randn(1, 3, 128, 128, generator=torch.Generator().manual_seed(0))
    for ours, theirs in zip(body(images), their_maps(nvidia_model(backbones, 3, True), images), strict=True):
        torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-4)


def test_a_half_precision_file_from_before_pytorch_1_6_loads(tmp_path):
    fields = nvidia_fields(["MobileNetV2FPN"], 3, True)
    fields["state_dict"] = {name: each.half() for name, each in fields["state_dict"].items()}
    early = {name: each for name, each in fields.items() if name not in ("ratios", "scales", "angles")}
    checkpoint = loaded(tmp_path, early, _use_new_zipfile_serialization=False)
    assert (checkpoint.spec.rotated, checkpoint.spec.anchors, checkpoint.iteration) == (True, AnchorSpec(), 40)
    assert [(each.id, each.name) for each in checkpoint.spec.categories] == [(0, "0"), (1, "1"), (2, "2")]
    for name in ("cls_head.8.bias", "box_head.0.weight"):
        torch.testing.assert_close(checkpoint.weights[name], fields["state_dict"][name].float(), rtol=0, atol=0)


def test_no_model_is_built_for_more_classes_than_the_file_holds_weights_for(tmp_path):
    classes, one = 10**9, torch.ones(1)
    state = {"box_head.8.bias": torch.ones(36), "cls_head.8.bias": one.expand(9 * classes)}
    with pytest.raises(OdtkError, match="more elements than the file holds"):
        loaded(tmp_path, {"backbone": ["ResNet18FPN"], "classes": classes, "state_dict": state})


def test_detection_with_the_files_own_anchors(tmp_path):
    fields = nvidia_fields(["MobileNetV2FPN"], 3, True) | {"ratios": [4.0, 1.0, 0.25], "scales": [1, 2, 3]}
    state = fields["state_dict"]
    for head in ("cls_head", "box_head"):
        state[f"{head}.8.weight"] = torch.zeros_like(state[f"{head}.8.weight"])
    state["cls_head.8.bias"] = torch.full([81], -9.0).index_fill(0, torch.tensor(3 * 3 + 1), 9)
    state["box_head.8.bias"] = torch.tensor([0, 0, 0, 0, 1.0, 0]).repeat(27)
    torch.save(fields, tmp_path / "theirs.pth")
    found = odtk.Detector.load(tmp_path / "theirs.pth", resize=128)(np.zeros((128, 128, 3), np.uint8))
    assert set(found.labels) == {1}
    np.testing.assert_allclose(found.boxes[found.boxes[:, 2].argmax()], [64, 64, 128, 512, math.pi / 2], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backbone": ["VGG16FPN"]}, "VGG16FPN is not one of"),
        ({"backbone": ["ResNet18FPN"]}, "has no backbones.ResNet18FPN"),
        ({"backbone": ["MobileNetV2FPN"] * 2}, "one backbone twice"),
        ({"classes": 10**12}, "cls_head.8.bias has shape"),
        ({"classes": "three"}, "classes"),
        ({"ratios": [0.0, 1, 2]}, "ratios"),
        ({"state_dict": {"cls_head.8.bias": 1}}, "state_dict"),
    ],
)
def test_a_file_at_odds_with_itself_is_refused(tmp_path, change, message):
    with pytest.raises(OdtkError, match=f"theirs.pth: .*{message}"):
        loaded(tmp_path, nvidia_fields(["MobileNetV2FPN"], 3, True) | change)
