import math
from types import SimpleNamespace

import pytest
import torch

from odtk.models.coder import HeadOutputs
from odtk.models.postprocess import logit_of, select_candidates

# Each box is its location and label, so that a test sees what was decoded.
NETWORK = SimpleNamespace(boxes=lambda outputs, locations, labels: torch.stack([locations, labels], 2))


def outputs_of(logits):
    return HeadOutputs(logits, None, None, ())


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("capacity", [1, 7, 1000])
def test_a_capacity_gives_each_image_its_best_candidates_in_order(classes, capacity):
    logits = torch.randn(2, 20, classes, generator=torch.Generator().manual_seed(0))
    found = select_candidates(NETWORK, outputs_of(logits), capacity=capacity)
    for image in range(2):
        everything = [(logits[image, k, c].item(), k, c) for k in range(20) for c in range(classes)]
        wanted = sorted(everything, reverse=True)[:capacity]
        assert found.logits[image].tolist() == [logit for logit, _, _ in wanted]
        assert found.boxes[image].tolist() == [[location, label] for _, location, label in wanted]
        assert found.labels[image].tolist() == [label for _, _, label in wanted]


def test_a_threshold_gives_every_candidate_above_it():
    logits = torch.tensor([[[0.0, 2.0], [1.0, -1.0], [4.0, 3.0]]], dtype=torch.bfloat16)
    found = select_candidates(NETWORK, outputs_of(logits), min_logit=1.0)
    assert (found.boxes.tolist(), found.logits.tolist()) == ([[[0, 1], [2, 0], [2, 1]]], [[2, 4, 3]])
    assert found.logits.dtype == torch.float32
    assert select_candidates(NETWORK, outputs_of(logits), min_logit=9.0).labels.shape == (1, 0)


def test_logit_of():
    assert (logit_of(0.5), logit_of(0.75)) == (0, pytest.approx(math.log(3)))
    assert -math.inf < logit_of(0) < -50 and 50 < logit_of(1) < math.inf
