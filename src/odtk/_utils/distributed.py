"""The processes that share a job: one, one for each local GPU, or whatever torchrun started."""

import os
import pickle
import socket
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
import torch.multiprocessing

from odtk._utils.device import parse_device
from odtk.errors import OdtkError

T = TypeVar("T")
GRACE_SECONDS = 30  # for the other workers to stop by themselves, once one has


class _Ended(OdtkError):
    """A worker left no result. Another's own error, if there is one, is the likelier cause."""


class _Abandoned(OdtkError):
    """Only ever the effect of some other failure."""


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    local_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def all_reduce_sum(self, tensor: torch.Tensor) -> None:
        """Replace a tensor by its sum over all processes."""
        if self.size > 1:
            _together(dist.all_reduce, tensor)

    def all_reduce_max(self, *numbers: float) -> list[float]:
        """The highest of each number over all processes. This does not wait for the GPU."""
        if self.size == 1:
            return list(numbers)
        tensor = torch.tensor(numbers, dtype=torch.float64)
        _together(dist.all_reduce, tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def gather(self, value: T) -> list[T]:
        """Every process's value, in the order of their ranks."""
        values = [value] * self.size
        if self.size > 1:
            _together(dist.all_gather_object, values, value)
        return values


def _together(operation: Callable[..., Any], *arguments: Any) -> None:
    try:
        operation(*arguments)
    except RuntimeError as error:
        raise _Abandoned("another process of this job has stopped or cannot be reached") from error


def _join[T](job: Callable[[World], T], on_gpu: bool) -> T:
    """Run as one of the processes that torchrun's environment variables describe."""
    device = parse_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    try:
        dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo")
    except (RuntimeError, ValueError) as error:
        master, reason = f"{os.getenv('MASTER_ADDR')}:{os.getenv('MASTER_PORT')}", str(error).partition("\n")[0]
        raise OdtkError(f"this job's processes could not meet at --master {master}: {reason}") from error
    finished = False
    try:
        result = job(World(device, dist.get_rank(), dist.get_world_size(), int(os.getenv("LOCAL_WORLD_SIZE", 1))))
        finished = True
        return result
    finally:
        if finished or not on_gpu:  # after a failure, NCCL would wait here for the others
            dist.destroy_process_group()


def _worker(rank: int, job: Callable[[World], Any], on_gpu: bool, variables: dict[str, str], folder: Path) -> None:
    os.environ.update(variables, RANK=str(rank), LOCAL_RANK=str(rank))
    torch.set_num_threads(max(torch.get_num_threads() // int(variables["LOCAL_WORLD_SIZE"]), 1))
    try:
        result = _join(job, on_gpu)
    except (OdtkError, OSError, KeyboardInterrupt) as error:
        result = error
    (folder / str(rank)).write_bytes(pickle.dumps(result))
    sys.exit(isinstance(result, BaseException))  # a failure makes the parent end workers that wait for this one


def _result(folder: Path, rank: int, exit_code: int) -> Any:
    if (path := folder / str(rank)).exists():
        return pickle.loads(path.read_bytes())
    how = f"was killed by signal {-exit_code}" if exit_code < 0 else f"ended with exit code {exit_code}"
    return _Ended(f"worker {rank} of this job {how}")


def spawn[T](job: Callable[[World], T], processes: int, on_gpu: bool) -> T:
    """Run `job` in new local processes, and return what the leader returns."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    variables = {name: os.environ.get(name, value) for name, value in variables.items()}
    variables |= {"WORLD_SIZE": str(processes), "LOCAL_WORLD_SIZE": str(processes)}
    with tempfile.TemporaryDirectory() as folder:
        workers = torch.multiprocessing.spawn(_worker, (job, on_gpu, variables, Path(folder)), processes, join=False)
        try:
            while not workers.join(grace_period=GRACE_SECONDS):
                pass
        except torch.multiprocessing.ProcessExitedException:
            pass  # the results tell why
        except KeyboardInterrupt:
            for process in workers.processes:
                process.terminate()  # a training loop takes this as a request to save and stop
            for process in workers.processes:
                process.join(GRACE_SECONDS)
                process.kill()
            raise
        results = [_result(Path(folder), rank, process.exitcode) for rank, process in enumerate(workers.processes)]
    if errors := [each for each in results if isinstance(each, BaseException)]:
        raise min(errors, key=lambda error: (isinstance(error, _Abandoned), isinstance(error, _Ended)))
    return results[0]


def run_everywhere[T](job: Callable[[World], T], device: str | None) -> T:
    """Run `job` under torchrun if that started us, or else on `device`, or else on every local GPU."""
    chosen = parse_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if device and ":" in device:
            raise OdtkError(f"--device {device}: under torchrun each process has a GPU of its own; give cuda or cpu")
        return _join(job, chosen.type == "cuda")
    if device is None and torch.cuda.device_count() > 1:
        return spawn(job, torch.cuda.device_count(), on_gpu=True)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    return job(World(chosen))
