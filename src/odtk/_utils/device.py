"""Choosing the device that torch runs on, and finding out what it can do."""

import ctypes
import logging
import platform
import re
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from weakref import WeakValueDictionary

import torch

from odtk.errors import OdtkError, option

logger = logging.getLogger(__name__)

# torch's CUDA 13 builds, which PyPI has, start at Turing. Its CUDA 12.6 build also has Maxwell, Pascal and Volta.
_CUDA_12_CAPABILITIES = range(50, 75)
_CUDA_12_INSTALL = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126"

_STREAM_POOL_SIZE = 32  # torch hands out this many streams of each priority, in turn
_GRAPH_STREAM_PRIORITY = -1  # other code seldom draws from this pool

# The parameters of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FREE_BYTES_KEPT, _LARGEST_REUSED_BLOCK = 512 << 20, 128 << 20


def parse_device(name: str | torch.device | None) -> torch.device:
    """The device that a user named, checked. With no name, the default device."""
    if name is None:
        return default_device()
    setting = option("device", str(name))
    if not (parts := re.fullmatch(r"(cpu|cuda|mps)(?::([0-9]+))?", str(name))):
        raise OdtkError(f"{setting}: expected cpu, cuda, cuda:N or mps")
    kind, index = parts[1], int(parts[2] or 0)
    if kind == "mps" and (index or not torch.backends.mps.is_available()):
        raise OdtkError(f"{setting}: torch finds no such Apple GPU here")
    if kind != "cuda":
        return torch.device(kind)
    if index >= torch.cuda.device_count():
        raise OdtkError(f"{setting}: choose cpu or one of the {torch.cuda.device_count()} CUDA devices here")
    if problem := _gpu_problem(index):
        raise OdtkError(f"{setting}: {problem}")
    return torch.device("cuda", index)


def default_device() -> torch.device:
    """The current CUDA device if torch can run on it, or else another on which it can, or else the CPU."""
    if not (gpus := usable_gpus()):
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device() if torch.cuda.current_device() in gpus else gpus[0])


@cache
def usable_gpus() -> tuple[int, ...]:
    """The indices of the CUDA devices that this build of torch has kernels for. Each other one gets a warning."""
    problems = [_gpu_problem(index) for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    for index, problem in enumerate(problems):
        if problem:
            logger.warning(f"not using cuda:{index}: {problem}")
    return tuple(index for index, problem in enumerate(problems) if not problem)


def _gpu_problem(index: int) -> str | None:
    """Why torch cannot run on this GPU, if it cannot. Its own error would be "no kernel image is available"."""
    builds = re.findall(r"(sm|compute)_([0-9]+)", " ".join(torch.cuda.get_arch_list()))  # none on AMD's GPUs
    major, minor = torch.cuda.get_device_capability(index)
    capability = 10 * major + minor
    # Machine code (sm) runs on later GPUs of its own major version, and PTX (compute) on all later ones.
    runnable = (int(built) <= capability and (kind == "compute" or int(built) // 10 == major) for kind, built in builds)
    if not builds or any(runnable):
        return None
    if capability in _CUDA_12_CAPABILITIES:
        remedy = f"install the build for CUDA 12.6: {_CUDA_12_INSTALL}"
    elif capability < _CUDA_12_CAPABILITIES.start:
        remedy = "no current build of torch has"
    else:
        remedy = "choose a build that has at https://pytorch.org/get-started/locally/"
    gpu = f"{torch.cuda.get_device_name(index)} (compute capability {major}.{minor})"
    return f"torch {torch.__version__} has no kernels for the {gpu}; {remedy}"


@cache
def triton_works(device: torch.device) -> bool:
    """Whether Triton kernels run on this CUDA device. They need a C compiler, Python's headers and a recent GPU."""
    if find_spec("triton") is None:
        return False
    try:
        from odtk._utils.triton_probe import launch

        launch(device)
    except Exception as error:  # the compiler's, the loader's and the driver's errors share no other class
        reason = str(error).strip().partition("\n")[0]
        logger.warning(
            f"Triton cannot run a kernel on {device}, so inference is slower ({type(error).__name__}: {reason}). "
            "It needs a C compiler and Python's headers: on Debian or Ubuntu, gcc and python3-dev."
        )
        return False
    return True


def cpu_has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulated, it is slower than float32."""
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks. It otherwise maps each large tensor anew, and page faults take half the time."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, _FREE_BYTES_KEPT)
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BLOCK)


# A graph holds the address of its stream's cuBLAS workspace, and destroying any graph that was recorded on that stream
# frees the workspace (pytorch/pytorch#193402). So each live graph has a stream to itself, while there are enough.
_graph_on_stream: WeakValueDictionary[torch.cuda.Stream, torch.cuda.CUDAGraph] = WeakValueDictionary()
_graphs_never_destroyed: list[torch.cuda.CUDAGraph] = []


def _stream_for(graph: torch.cuda.CUDAGraph) -> torch.cuda.Stream:
    for _ in range(_STREAM_POOL_SIZE):
        stream = torch.cuda.Stream(priority=_GRAPH_STREAM_PRIORITY)
        if (owner := _graph_on_stream.setdefault(stream, graph)) is graph:
            return stream
    _graphs_never_destroyed.extend([owner, graph])  # sharing a stream is safe for as long as both live
    return stream


def record_graph(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    """Do `work` once, which also loads its kernels, then record it as a CUDA graph without doing it again."""
    graph = torch.cuda.CUDAGraph()
    stream = _stream_for(graph)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        work()
    return graph
