"""What this machine has, and how to get the most from it."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache

import torch

from odtk.errors import OdtkError, option


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def parse_device(name: str | torch.device | None) -> torch.device:
    """The device that a user named, checked. With no name, the current CUDA device, or else the CPU."""
    if name is None:
        return default_device()
    setting = option("device", str(name))
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise OdtkError(f"{setting}: expected cpu, cuda or cuda:N") from error
    if device.type not in ("cpu", "cuda") or (
        device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    ):
        raise OdtkError(f"{setting}: choose cpu or one of the {torch.cuda.device_count()} CUDA devices here")
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def cpu_has_bfloat16() -> bool:
    """Whether the processor multiplies bfloat16 itself. Emulated, it is slower than float32."""
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@cache
def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks. It otherwise maps each large tensor anew, and page faults take half the time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 29)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 27)


def record_graph(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    """Do `work` once, which also loads its kernels, then record it for replaying without doing it again."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        work()
    return graph
