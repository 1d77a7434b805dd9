import socket
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
import torch

from odtk import OdtkError
from odtk.data.loader import open_loader
from tests.data.samples import assert_same_batch, painted

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("device", [CPU, pytest.param(torch.device("cuda", 0), marks=pytest.mark.gpu)])
def test_workers_draw_the_same_batches_from_the_images_that_they_share(dataset_of, maker_of, device):
    dataset = dataset_of(painted([90, 70, 50, 20, 0.4]), painted([40, 50, 30, 20, 2]))
    maker, cache = maker_of(dataset, batch=6)
    makers = [maker, replace(maker, batch_size=3)]
    cache.preload()
    wanted = [[each.draw(iteration, cache) for iteration in range(4, 7)] for each in makers]
    for path in dataset.paths:
        path.unlink()
    with closing(open_loader(makers, cache, 2, device)) as loader:
        assert not cache.in_memory
        for stage in (0, 1):
            with closing(loader.batches(stage, 4)) as batches:
                for got, expected in zip(islice(batches, 3), wanted[stage], strict=True):
                    assert_same_batch(got, expected)
        if (maps := Path(f"/proc/{loader.workers[0].process.pid}/maps")).exists():
            assert "libtorch" not in maps.read_text()
        loader.workers[0].kill()
        with pytest.raises(OdtkError, match=r"worker .* was killed by signal 9"):
            next(loader.batches(0, 0))
    assert all(worker.process.poll() is not None for worker in loader.workers)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_broken_image_is_one_plain_error(dataset_of, maker_of, workers):
    dataset = dataset_of(painted([90, 70, 50, 20, 0.4]))
    dataset.paths[0].write_bytes(dataset.paths[0].read_bytes()[:200])
    maker, cache = maker_of(dataset)
    with closing(open_loader([maker], cache, workers, CPU)) as loader:
        with pytest.raises(OdtkError, match=r"^\S+0\.png: [^\n]+$"):
            next(loader.batches(0, 0))
        if workers:  # as when the parent is killed
            loader.workers[0]._socket.shutdown(socket.SHUT_RDWR)
            assert loader.workers[0].process.wait(60) == 0
