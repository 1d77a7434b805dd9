import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from odtk.detections import Category
from odtk.geometry import box_iou, paired_iou
from odtk.models.backbones import NVIDIA_NAMES
from odtk.models.coder import IGNORE, Targets
from odtk.models.network import build_body
from odtk.models.optimize.fold import fold_layers
from odtk.models.retinanet.anchors import STRIDES, AnchorCoder
from odtk.models.retinanet.loss import focal_loss, retinanet_loss
from odtk.models.retinanet.matcher import match
from odtk.spec import AnchorSpec, InputSpec, ModelSpec

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def spec_for(backbones=("ResNet18FPN",), rotated=True, heading=False, **anchors):
    categories = (Category(0, "a"), Category(1, "b"))
    inputs = InputSpec((256, 256), multiple=128)
    return ModelSpec("retinanet", backbones, categories, inputs, rotated, heading, AnchorSpec(**anchors))


def random_outputs(coder, batch=1, device="cpu"):
    generator, anchors = torch.Generator().manual_seed(0), len(coder.first_cell)
    shapes = [(batch, anchors * depth, 256 // s, 256 // s) for depth in (2, coder.regression_size) for s in STRIDES]
    return coder.flatten([torch.randn(shape, generator=generator).to(device).requires_grad_() for shape in shapes])


def random_boxes(count, low, high, seed=0):
    rng = np.random.default_rng(seed)
    columns = rng.uniform(10, 246, (count, 2)), rng.uniform(low, high, (count, 2)), rng.uniform(-4, 4, count)
    return torch.tensor(np.column_stack(columns), dtype=torch.float32)


def targets_of(boxes, labels=0, images=0):
    return Targets(boxes, *(torch.as_tensor(each, device=boxes.device).expand(len(boxes)) for each in (labels, images)))


def matched(boxes, labels=0, images=0, batch=1, ious=(0.4, 0.5)):
    coder = AnchorCoder(spec_for())
    anchors = random_outputs(coder, device=boxes.device).priors
    return anchors, match(anchors, coder.first_cell, targets_of(boxes, labels, images), batch, ious)


@pytest.mark.parametrize("name", NVIDIA_NAMES)
def test_every_backbone_is_torchvisions_and_folds(name):
    from timm import create_model
    from torchvision.models import get_model

    with torch.device("meta"):  # shapes alone
        ours = create_model(NVIDIA_NAMES[name], features_only=True)
        theirs = get_model("mobilenet_v2" if name == "MobileNetV2FPN" else name.removesuffix("FPN").lower())
    shapes = [each.shape for each in ours.parameters()]
    assert shapes == [each.shape for each in theirs.parameters()][: len(shapes)]
    assert fold_layers(ours)


def test_batch_norm_is_frozen_and_every_other_layer_learns():
    body = build_body(spec_for(("ResNet18FPN", "MobileNetV2FPN"))).train()
    before = {name: each.clone() for name, each in body.named_buffers()}
    maps = body(torch.randn(1, 3, 128, 128))
    sum(each.square().sum() for each in maps).backward()
    sides = [16, 8, 4, 2, 1] * 2
    assert [each.shape[1:] for each in maps] == [(27 * depth, side, side) for depth in (2, 6) for side in sides]
    assert all(torch.equal(each, before[name]) for name, each in body.named_buffers())
    for layer in body.modules():
        if isinstance(layer, torch.nn.Conv2d):
            assert layer.weight.grad.any()
        elif isinstance(layer, torch.nn.BatchNorm2d):
            assert layer.weight.grad is None
    assert body.cls_head[8].bias.sigmoid().tolist() == pytest.approx([0.01] * 54)


@pytest.mark.parametrize("encoding", ["sincos", "delta"])
@pytest.mark.parametrize("heading", [False, True])
def test_decoding_undoes_encoding(encoding, heading):
    coder = AnchorCoder(spec_for(heading=heading, encoding=encoding))
    boxes, anchors = random_boxes(200, 3, 300), random_outputs(coder).priors[::151][:200]
    decoded = coder.decode(coder.encode(boxes, anchors), anchors)
    assert paired_iou(decoded, boxes).min() > 0.999
    assert not heading or (decoded[:, 4] - boxes[:, 4]).cos().min() > 0.9999


def test_only_axis_aligned_boxes_are_clipped():
    for rotated, expected in ((False, [128, 128, 256, 256, 0]), (True, [192, 192, 4 * 181 * 2 ** (2 / 3)])):
        coder = AnchorCoder(spec_for(rotated=rotated))
        box = coder.decode(coder.identity_regression()[-1], random_outputs(coder).priors[-1])
        assert box[: len(expected)].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("ious", [(0.4, 0.5), (0.2, 0.7)])
def test_matching_follows_the_whole_iou_matrix(device, ious):
    boxes, images = random_boxes(12, 26, 150), torch.arange(12) % 2 * 2
    anchors, found = matched(boxes.to(device), images=images, batch=3, ious=ious)
    owner = torch.full(found.counted.shape, -1, device=device).index_put_(found[:2], found.objects).cpu()
    assert found.counted[1].all() and (owner[1] == -1).all()
    for image in (0, 2):
        iou = box_iou(anchors.cpu(), boxes) * (images == image)
        best, nearest = iou.max(1)
        expected = torch.where(best >= ious[1], nearest, -1)
        extra = owner[image] != expected  # each is some label's best anchor
        torch.testing.assert_close(iou[extra, owner[image][extra]], iou.amax(0)[owner[image][extra]])
        assert set(owner[image].tolist()) == {-1, *range(image // 2, 12, 2)}
        assert torch.equal(found.counted[image].cpu(), (best < ious[0]) | (owner[image] >= 0))


@pytest.mark.parametrize("device", DEVICES)
def test_every_label_gets_an_anchor_of_its_own(device):
    odd = torch.tensor([[100, 100, 240, 1, 1.0], [128, 128, 3000, 3000, 0], *[[50, 60, 40, 20, 1.2]] * 4])
    boxes = torch.cat([random_boxes(300, 0.5, 12), odd])
    anchors, found = matched(boxes.to(device))
    assert set(found.objects.tolist()) == set(range(len(boxes)))
    assert (paired_iou(anchors[found.anchors].cpu(), boxes[found.objects.cpu()]) > 0).all()


@pytest.mark.parametrize("device", DEVICES)
def test_an_ignored_region_is_not_background_but_objects_in_it_are_learnt(device):
    boxes = torch.tensor([[64, 64, 100, 100, 0], [201, 201, 2, 2, 0], [0, 0, 0, 0, 0], [64, 64, 32, 32, 0.0]])
    anchors, found = matched(boxes.to(device), labels=[IGNORE, IGNORE, IGNORE, 1])
    assert set(found.objects.tolist()) == {3}
    expected = ((anchors[:, :2] - 64).abs().amax(1) >= 54) & ((anchors[:, :2] - 201).abs().amax(1) >= 5)
    assert torch.equal(found.counted[0], expected.index_fill(0, found.anchors, True))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_focal_loss_and_its_gradient_follow_the_formula(device, dtype, tolerance):
    torch.manual_seed(0)
    logits = (torch.randn(2, 3000, 80, device=device) * 8).to(dtype).requires_grad_()
    counted, weights = torch.rand(2, 3000, device=device) > 0.2, torch.tensor([1.0, 3.0], device=device)
    image, anchor = (each[::7] for each in counted.nonzero(as_tuple=True))
    positives, exact = (image, anchor, anchor % 80), logits.double()
    truth = torch.zeros_like(exact).index_put_(positives, exact.new_ones(()))
    terms = F.binary_cross_entropy_with_logits(exact, truth, reduction="none") * (truth - exact.sigmoid()) ** 2
    expected = (terms * (0.75 - truth / 2) * counted[..., None]).sum((1, 2)).float()
    got = focal_loss(logits, counted, positives)
    torch.testing.assert_close(got, expected)
    gradients = [torch.autograd.grad(each @ weights, logits)[0] for each in (got, expected)]
    torch.testing.assert_close(*gradients, rtol=tolerance, atol=2e-5)


@pytest.mark.parametrize("encoding", ["sincos", "delta"])
@pytest.mark.parametrize("right_angles", [1, 2, -1, 4])
def test_a_box_written_another_way_teaches_the_same_unless_it_has_a_heading(encoding, right_angles):
    boxes = random_boxes(6, 30, 90)
    rotated = boxes[:, [0, 1, 3, 2, 4] if right_angles % 2 else range(5)] + torch.tensor(
        [0, 0, 0, 0, right_angles * math.pi / 2]
    )
    for heading in (False, True):
        coder = AnchorCoder(spec_for(heading=heading, encoding=encoding))
        outputs = random_outputs(coder)
        losses = (retinanet_loss(outputs, targets_of(each), coder).boxes for each in (boxes, rotated))
        first, second = (torch.autograd.grad(loss, outputs.regression)[0] for loss in losses)
        assert torch.allclose(first, second, atol=1e-3) == (not heading or right_angles == 4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, {"encoding": "delta"}, {"heading": True}, {"rotated": False}])
def test_outputs_that_minimise_the_loss_decode_to_the_labels(device, options):
    coder = AnchorCoder(spec_for(**options))
    boxes = torch.tensor([[60, 60, 70, 20, 2.0], [180, 170, 12, 6, -1], [170, 60, 50, 50, 0.8]], device=device)
    boxes[:, 4] *= coder.rotated
    targets, outputs = targets_of(boxes, labels=[0, 1, 1]), random_outputs(coder, device=device)
    free = [torch.zeros_like(each, requires_grad=True) for each in outputs[:2]]
    optimiser = torch.optim.Rprop(free, 0.3)
    for _ in range(20):
        optimiser.zero_grad()
        loss = retinanet_loss(outputs._replace(logits=free[0], regression=free[1]), targets, coder)
        (loss.classes.sum() + loss.boxes).backward()
        optimiser.step()
    anchors, labels = (free[0][0] > 0).nonzero(as_tuple=True)
    iou, nearest = box_iou(coder.decode(free[1][0, anchors].detach(), outputs.priors[anchors]), boxes).max(1)
    assert len(anchors) == loss.normaliser and iou.min() > 0.8
    assert torch.equal(labels, targets.labels[nearest]) and set(nearest.tolist()) == {0, 1, 2}


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_without_objects_is_all_background(device):
    coder = AnchorCoder(spec_for())
    loss = retinanet_loss(random_outputs(coder, 2, device), targets_of(torch.zeros(0, 5, device=device)), coder)
    (loss.classes.sum() + loss.boxes).backward()
    assert (loss.boxes, loss.normaliser) == (0, 0) and (loss.classes > 0).all()
