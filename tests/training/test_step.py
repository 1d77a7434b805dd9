import math

import pytest
import torch

from odtk._utils.distributed import World
from odtk.data.augment import Augmentation
from odtk.training.recipe import Recipe, Stage
from odtk.training.step import Learner
from tests.training.samples import random_batch, small_network

RECIPE = Recipe(10, None, (Stage(math.inf, 64, 4, Augmentation()),), 0.01, 0.0, 0, (), 0.1, None)
LAYER = "laterals.0.0.weight"


def new_learner():
    return Learner(small_network(), RECIPE, World(torch.device("cpu")), full_precision=True)


def test_the_ema_reaches_back_over_a_twentieth_of_the_steps():
    learner = new_learner()
    before = learner.weights[LAYER].clone()
    learner.step(random_batch(5), 0.01, iteration=60)
    assert not learner.weights[LAYER].equal(before)
    torch.testing.assert_close(learner.inference_weights()[LAYER], 0.75 * before + 0.25 * learner.weights[LAYER])


def test_a_gradient_that_is_not_finite_is_counted_and_not_applied():
    learner = new_learner()
    before = learner.weights[LAYER].clone()
    hook = learner.network.body.label_offset.register_hook(lambda gradient: gradient * math.nan)
    assert learner.step(random_batch(5), 0.01, 0).isfinite().all()
    assert learner.weights[LAYER].equal(before) and learner.take_nonfinite_steps() == 1
    hook.remove()
    learner.step(random_batch(5), 0.01, 1)
    assert not learner.weights[LAYER].equal(before) and learner.take_nonfinite_steps() == 0


def test_loss_scaling_leaves_the_gradient_as_it_is_and_backs_off_after_an_overflow(monkeypatch):
    plain = new_learner()
    monkeypatch.setattr("odtk.training.step._precision", lambda *_: torch.float16)
    monkeypatch.setattr("odtk.training.step.MAX_GRADIENT_NORM", 1e9)
    scaled = new_learner()
    scaled.gradients.dtype = torch.float32  # a CPU is slow in float16, and the scaling is what is tested
    for learner in (plain, scaled):
        learner.step(random_batch(5), 0, 0)
    torch.testing.assert_close(scaled.gradients.flat, plain.gradients.flat)
    scaled.network.body.label_offset.register_hook(lambda gradient: gradient * math.inf)
    scaled.step(random_batch(5), 0, 1)
    assert scaled.scaler.get_scale() == pytest.approx(8)
