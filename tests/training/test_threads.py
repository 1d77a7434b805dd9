from collections import Counter
from contextlib import closing

import pytest
import torch

from odtk.training.threads import ThreadTuner

QUIET = {8: 0.03, 4: 0.04, 2: 0.07, 1: 0.1}  # seconds a step, by the number of threads
BUSY = {8: 0.4, 4: 0.2, 2: 0.07, 1: 0.1}


@pytest.fixture
def machine(monkeypatch):
    """Runs steps on a clock of its own, and returns the fraction of the time that each number of threads got."""
    state = {"threads": 8, "now": 0.0}
    monkeypatch.setattr(torch, "get_num_threads", lambda: state["threads"])
    monkeypatch.setattr(torch, "set_num_threads", lambda count: state.update(threads=count))
    monkeypatch.setattr("odtk.training.threads.perf_counter", lambda: state["now"])

    def run(threads, costs, seconds=300):
        spent = Counter()
        while spent.total() < seconds:
            with threads.step():
                state["now"] += costs[state["threads"]]
                spent[state["threads"]] += costs[state["threads"]]
        return {count: time / spent.total() for count, time in spent.items()}

    return run


def test_the_threads_follow_the_load_and_are_given_back(machine):
    with closing(ThreadTuner(adapt=True)) as threads:
        assert machine(threads, QUIET)[8] > 0.99
        assert machine(threads, BUSY)[2] > 0.95
        assert machine(threads, QUIET)[8] > 0.8
        machine(threads, BUSY)
    assert torch.get_num_threads() == 8


def test_steps_that_grow_are_not_taken_for_a_busy_machine(machine):
    threads = ThreadTuner(adapt=True)
    machine(threads, QUIET)
    assert machine(threads, {count: 2 * cost for count, cost in QUIET.items()})[8] > 0.99


def test_a_repeatable_run_keeps_its_threads(machine):
    assert machine(ThreadTuner(adapt=False), BUSY) == {8: 1}
