"""Two real processes on the CPU, through the code that runs one process on each GPU."""

import signal
import socket
import subprocess
import sys
from functools import partial

import pytest
import torch

from odtk._utils.distributed import World, spawn
from odtk.errors import OdtkError
from odtk.models.checkpoint import load_checkpoint
from odtk.training.saving import stored_history
from tests.training import workers


def history_of(path):
    return stored_history(load_checkpoint(path))


@pytest.fixture(scope="module")
def shared(cars, tmp_path_factory):
    """All that one pair of processes can do in turn, since starting them is the slow part."""
    folder = tmp_path_factory.mktemp("two")
    return folder, spawn(partial(workers.several_jobs, cars, folder), 2, on_gpu=False)


@pytest.mark.parametrize("arch", workers.MODELS)
def test_gradients_equal_those_of_one_process_with_the_whole_batch(cars, shared, tmp_path, arch):
    losses, gradient = workers.one_step(cars, arch, tmp_path, World(torch.device("cpu")))
    shared_losses, shared_gradient = shared[1][arch]
    torch.testing.assert_close(shared_losses, losses, rtol=1e-4, atol=0)
    assert losses.min() > 0 and (shared_gradient - gradient).norm() < 1e-3 * gradient.norm()


def test_validation_covers_every_image_and_training_resumes(shared):
    folder, results = shared
    history = history_of(folder / "steps.pth")
    assert [score.iteration for score in history.scores] == [2, 4, 6]
    assert history.validation_images == 8
    assert [[each.iterations for each in outcomes] for outcomes in results["steps"]] == [[4, 4], [6, 6]]


def test_every_process_scores_the_batch_norm_statistics_that_are_saved(shared):
    saved = load_checkpoint(shared[0] / "steps.pth").weights["mixers.0.1.running_mean"]
    assert all(each.equal(saved) for each in shared[1]["statistics"])


def test_a_time_budget_ends_both_at_the_same_step(shared):
    first, second = shared[1]["minutes"]
    assert first.iterations == second.iterations == history_of(shared[0] / "minutes.pth").iteration > 0


def test_a_killed_worker_ends_the_job_and_torchrun_resumes_it(cars, tmp_path):
    path = tmp_path / "model.pth"
    with pytest.raises(OdtkError, match=f"worker 1 of this job was killed by signal {signal.SIGKILL}"):
        spawn(partial(workers.die_in_step_five, cars, path), 2, on_gpu=False)
    assert history_of(path).iteration == 4

    flags = {**workers.small_run(cars), "iters": 6}
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    command += ["--master-port", str(free_port()), "-m", "odtk", "train", str(path)]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "2 x cpu" in done.stderr and done.stderr.count("at step 4") == 1
    assert done.stdout.count("6 steps") == 1 and history_of(path).iteration == 6


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_one_workers_own_error_is_the_one_reported():
    with pytest.raises(OdtkError, match=r"b\.jpg: damaged"):
        spawn(workers.fail_in_the_second, 2, on_gpu=False)
