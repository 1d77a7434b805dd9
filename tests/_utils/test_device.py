"""The choices that depend on a GPU, against stand-ins for what torch reports of one."""

import itertools
import subprocess
from dataclasses import dataclass
from weakref import WeakValueDictionary

import pytest
import torch

from odtk._utils import device
from odtk._utils.device import parse_device, triton_works, usable_gpus
from odtk.errors import OdtkError, command_line_wording
from tests.triton_checks import compile_instead_of_launching

PYPI_BUILD = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def gpus(monkeypatch):
    """Makes torch report GPUs of these compute capabilities."""

    def install(*capabilities, build=PYPI_BUILD):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Card {index}")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: build)
        usable_gpus.cache_clear()

    yield install
    usable_gpus.cache_clear()


def test_names(gpus):
    gpus((9, 0), (8, 9))
    names = [None, "cpu", "cuda", "cuda:1", torch.device("cuda", 1)]
    assert [str(parse_device(name)) for name in names] == ["cuda:0", "cpu", "cuda:0", "cuda:1", "cuda:1"]
    gpus()
    assert parse_device(None) == torch.device("cpu")


@pytest.mark.parametrize("name", ["gpu", "0", "", "cuda:", "cuda:-1", "meta", "cuda:1", "cuda:256"])
def test_a_wrong_name_is_refused_in_the_callers_words(gpus, name):
    gpus((9, 0))
    with pytest.raises(OdtkError, match=f"^device='{name}': "):
        parse_device(name)
    with command_line_wording(), pytest.raises(OdtkError, match=f"^--device {name}: "):
        parse_device(name)


def test_an_apple_gpu_is_used_only_by_name(gpus, monkeypatch):
    gpus()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (parse_device("mps").type, parse_device(None).type) == ("mps", "cpu")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(OdtkError, match="no such Apple GPU"):
        parse_device("mps")


@pytest.mark.parametrize(
    ("capability", "build"),
    [
        ((7, 5), PYPI_BUILD),
        ((8, 9), PYPI_BUILD),
        ((12, 1), PYPI_BUILD),
        ((6, 1), ["sm_50", "sm_60", "sm_70"]),
        ((9, 0), ["sm_90a"]),
        ((12, 0), ["sm_90", "compute_90"]),
        ((9, 4), ["gfx90a", "gfx942"]),
    ],
)
def test_a_gpu_that_the_build_has_kernels_for_is_taken(gpus, capability, build):
    gpus(capability, build=build)
    assert parse_device("cuda") == parse_device(None) == torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("capability", "remedy"),
    [((7, 0), "whl/cu126"), ((6, 1), "whl/cu126"), ((3, 7), "no current build"), ((13, 0), "choose a build")],
)
def test_any_other_gpu_is_named_with_the_build_that_works(gpus, caplog, capability, remedy):
    gpus(capability)
    with pytest.raises(OdtkError, match=rf"no kernels for the Card 0 \(compute capability {capability[0]}.*{remedy}"):
        parse_device("cuda")
    assert parse_device(None) == torch.device("cpu")
    assert "not using cuda:0" in caplog.text and remedy in caplog.text


def test_an_old_gpu_beside_a_new_one_is_left_out(gpus):
    gpus((6, 1), (8, 6))
    assert (usable_gpus(), parse_device(None)) == ((1,), torch.device("cuda", 1))


def test_triton_is_used_only_if_a_kernel_launches(monkeypatch, caplog):
    probe = pytest.importorskip("odtk._utils.triton_probe")

    def fail_to_compile(_):
        raise subprocess.CalledProcessError(1, ["gcc", "main.c"])

    built = compile_instead_of_launching(monkeypatch)
    assert triton_works.__wrapped__(torch.device("cpu"))
    assert (built, caplog.text) == (["_store_one"], "")
    monkeypatch.setattr(probe, "launch", fail_to_compile)
    assert not triton_works.__wrapped__(torch.device("cuda", 0))
    assert "gcc" in caplog.text and "python3-dev" in caplog.text


@pytest.mark.gpu
def test_triton_works_on_a_real_gpu():
    assert triton_works(parse_device("cuda"))


@dataclass(frozen=True)
class Stream:
    number: int


class Graph:
    pass


@pytest.fixture
def stream_pool(monkeypatch):
    """As in torch, the same 32 streams come in turn."""
    numbers = itertools.cycle(range(32))
    monkeypatch.setattr(torch.cuda, "Stream", lambda priority: Stream(next(numbers)))
    monkeypatch.setattr(device, "_graph_on_stream", WeakValueDictionary())
    monkeypatch.setattr(device, "_graphs_never_destroyed", [])


def test_short_lived_graphs_never_get_the_stream_of_a_live_one(stream_pool):
    taken = device._stream_for(_long_lived := Graph())
    assert taken not in [device._stream_for(Graph()) for _ in range(100)]
    assert not device._graphs_never_destroyed


def test_graphs_that_must_share_a_stream_are_never_destroyed(stream_pool):
    graphs = [Graph() for _ in range(33)]
    streams = [device._stream_for(graph) for graph in graphs]
    assert device._graphs_never_destroyed == [graphs[streams.index(streams[-1])], graphs[-1]]


@pytest.mark.gpu
def test_a_graph_still_replays_after_many_others_have_come_and_gone():
    matrix = torch.rand(2048, 640, device="cuda", dtype=torch.float16)
    result = matrix.new_empty(640, 640)
    graph = device.record_graph(lambda: torch.mm(matrix.T, matrix, out=result))
    for _ in range(40):
        device.record_graph(lambda: matrix.T @ matrix)
    torch.cuda.empty_cache()
    matrix.mul_(0.5)
    graph.replay()
    torch.testing.assert_close(result, matrix.T @ matrix)
