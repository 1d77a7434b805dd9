"""Jobs for test_many_devices.py. A spawned process must be able to import them."""

import os
import signal
from time import monotonic
from unittest.mock import patch

import torch

from odtk.errors import OdtkError
from odtk.training import TrainingSettings
from odtk.training.job import train_in_process
from odtk.training.step import Learner
from odtk.training.validation import Validator

MODELS = {"small": {}, "retinanet": {"backbone": "MobileNetV2FPN", "crop": 128}}


def small_run(cars):
    data = {"images": cars.images, "annotations": cars.train, "val_annotations": cars.val}
    return data | {"backbone_weights": "random", "scale": 0.5, "crop": 64, "batch": 3, "device": "cpu"}


def train(cars, path, world, **settings):
    return train_in_process(path, TrainingSettings(**small_run(cars) | settings), monotonic(), world)


class Stepped(Exception):
    pass


def one_step(cars, arch, folder, world):
    """The first step's losses and gradient, with batch norm on fixed statistics and not on each process's samples."""
    step = Learner.step

    def first_step(learner, *arguments):
        for layer in learner.network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.eval()
        losses = step(learner, *arguments)
        raise Stepped(losses, torch.cat([each.grad.flatten() for each in learner.gradients.parameters]))

    try:
        with patch.object(Learner, "step", first_step):
            train(cars, folder / f"{arch}.pth", world, iters=1, full_precision=True, **MODELS[arch])
    except Stepped as stop:
        return stop.args


def several_jobs(cars, folder, world):
    results = {arch: one_step(cars, arch, folder, world) for arch in MODELS}
    scored, score = [], Validator.score

    def noting(validator, checkpoint, *arguments):
        scored.append(checkpoint.weights["mixers.0.1.running_mean"])
        return score(validator, checkpoint, *arguments)

    with patch.object(Validator, "score", noting):
        runs = (train(cars, folder / "steps.pth", world, iters=iters, val_iters=2) for iters in (4, 6))
        results["steps"] = [world.gather(result) for result in runs]
    results["statistics"] = world.gather(scored[-1])
    results["minutes"] = world.gather(train(cars, folder / "minutes.pth", world, minutes=0.07))
    return results


def die_in_step_five(cars, path, world):
    step = Learner.step

    def fatal_step(learner, batch, learning_rate, iteration):
        if (world.rank, iteration) == (1, 4):
            os.kill(os.getpid(), signal.SIGKILL)
        return step(learner, batch, learning_rate, iteration)

    with patch.object(Learner, "step", fatal_step):
        train(cars, path, world, iters=1000, val_iters=4)


def fail_in_the_second(world):
    if world.rank == 1:
        raise OdtkError("b.jpg: damaged")
    world.all_reduce_max(0)
