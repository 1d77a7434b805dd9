import logging
import socket

import pytest
import torch

from odtk._utils import distributed
from odtk._utils.distributed import run_everywhere, spawn
from odtk.errors import OdtkError, command_line_wording, option


def log_and_reduce(world):
    logging.getLogger("odtk.job").info(f"process {world.rank} has {option('max_size', 800)}")
    total = torch.tensor([world.rank + 1.0])
    world.all_reduce_sum(total)
    return total.item(), world.all_reduce_max(world.rank, -world.rank), world.gather(world.rank), world.local_size


def test_workers_log_and_word_their_messages_as_the_command_line_does(capfd, monkeypatch):
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    with command_line_wording():
        assert spawn(log_and_reduce, 2, on_gpu=False) == (3, [1, 0], [0, 1], 2)
    logged = capfd.readouterr().err
    assert "process 0 has --max-size 800" in logged and "process 1 has --max-size 800" in logged


@pytest.mark.parametrize(
    ("device", "has_nccl", "backend"),
    [("cuda", True, "cpu:gloo,cuda:nccl"), ("cuda", False, "gloo"), ("cpu", True, "gloo")],
)
def test_nccl_is_used_only_where_torch_has_it(monkeypatch, device, has_nccl, backend):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    assert distributed._backend(torch.device(device)) == backend


def test_a_master_port_in_use_is_named(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for name, value in {"WORLD_SIZE": 2, "RANK": 0, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}.items():
            monkeypatch.setenv(name, str(value))
        with pytest.raises(OdtkError, match=f"meet at 127.0.0.1:{port}"):
            run_everywhere(print, "cpu")
        with command_line_wording(), pytest.raises(OdtkError, match=f"meet at --master 127.0.0.1:{port}"):
            run_everywhere(print, "cpu")
