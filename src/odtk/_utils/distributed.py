"""The processes that run a job together: a single one, one for each local GPU, or whatever torchrun started."""

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing

from odtk._utils.console import logging_to_console
from odtk._utils.device import parse_device, usable_gpus
from odtk._utils.fork import guard_thread_pools
from odtk.errors import OdtkError, command_line_wording, option, uses_command_line_wording

GRACE_SECONDS = 30  # how long the other workers get to stop by themselves, once one has


class _WorkerDied(OdtkError):
    """A worker left no result. If another worker raised an error of its own, that is the likelier cause."""


class _ConnectionLost(OdtkError):
    """A collective operation failed, which is nearly always the effect of a failure in another process."""


@dataclass(frozen=True)
class World:
    """This process's place in the job."""

    device: torch.device
    rank: int = 0
    size: int = 1  # the number of processes
    local_size: int = 1  # the number of them on this machine

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def all_reduce_sum(self, tensor: torch.Tensor) -> None:
        """Replace a tensor by its sum over all processes."""
        if self.size > 1:
            _collective(dist.all_reduce, tensor)

    def all_reduce_max(self, *numbers: float) -> list[float]:
        """The highest of each number over all processes. This does not wait for the GPU."""
        if self.size == 1:
            return list(numbers)
        tensor = torch.tensor(numbers, dtype=torch.float64)
        _collective(dist.all_reduce, tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def gather[T](self, value: T) -> list[T]:
        """Every process's value, in the order of their ranks."""
        values = [value] * self.size
        if self.size > 1:
            _collective(dist.all_gather_object, values, value)
        return values


def _collective(operation: Callable[..., Any], *arguments: Any) -> None:
    try:
        operation(*arguments)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:  # gloo has no class of its own for a closed connection
        raise _ConnectionLost("another process of this job has stopped or cannot be reached") from error


def run_everywhere[T](job: Callable[[World], T], device: str | None) -> T:
    """Run `job` under torchrun if that started us, or else on `device`, or else on every local GPU."""
    chosen = parse_device(device)
    guard_thread_pools()
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        if device not in (None, "cpu", "cuda"):
            raise OdtkError(
                f"{option('device', device)}: under torchrun each process has a GPU of its own; give cuda or cpu"
            )
        own_gpu = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        return _run_in_group(job, parse_device(own_gpu) if chosen.type == "cuda" else chosen)
    if device is None and len(usable_gpus()) > 1:
        return spawn(job, len(usable_gpus()), on_gpu=True)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    return job(World(chosen))


def _backend(device: torch.device) -> str:
    """gloo also takes CUDA tensors, more slowly than NCCL, which torch's Windows builds lack."""
    return "cpu:gloo,cuda:nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"


def _master_address() -> str | None:
    address, port = os.getenv("MASTER_ADDR"), os.getenv("MASTER_PORT")
    return f"{address}:{port}" if address and port else None


def _join_group(device: torch.device, rendezvous_file: Path | None) -> None:
    if rendezvous_file:
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        store = dist.FileStore(str(rendezvous_file), size)
        dist.init_process_group(_backend(device), store=store, rank=rank, world_size=size)
        return
    try:
        dist.init_process_group(_backend(device))
    except (RuntimeError, ValueError) as error:
        address, reason = _master_address(), str(error).partition("\n")[0]
        place = option("master", address) if uses_command_line_wording() else address or "MASTER_ADDR:MASTER_PORT"
        raise OdtkError(f"this job's processes could not meet at {place}: {reason}") from error


def _run_in_group[T](job: Callable[[World], T], device: torch.device, rendezvous_file: Path | None = None) -> T:
    """Run as one of the processes that torchrun's environment variables describe."""
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    _join_group(device, rendezvous_file)
    finished = False
    try:
        result = job(World(device, dist.get_rank(), dist.get_world_size(), int(os.getenv("LOCAL_WORLD_SIZE", 1))))
        finished = True
        return result
    finally:
        if finished or not on_gpu:  # after a failure, NCCL would wait here for the others
            dist.destroy_process_group()


def spawn[T](job: Callable[[World], T], processes: int, on_gpu: bool) -> T:
    """Run `job` in new local processes, and return what the main one returns."""
    devices = [torch.device("cuda", usable_gpus()[i]) if on_gpu else torch.device("cpu") for i in range(processes)]
    with tempfile.TemporaryDirectory() as folder:
        arguments = job, devices, Path(folder), uses_command_line_wording()
        workers = torch.multiprocessing.spawn(_worker, arguments, processes, join=False)
        _wait_for(workers)
        results = [_result(Path(folder), rank, process.exitcode) for rank, process in enumerate(workers.processes)]
    if errors := [each for each in results if isinstance(each, BaseException)]:
        # Report the cause and not its effects: a worker's own error, or else a death, or else a lost connection.
        raise min(errors, key=lambda error: (isinstance(error, _ConnectionLost), isinstance(error, _WorkerDied)))
    return results[0]


def _worker(
    rank: int, job: Callable[[World], Any], devices: Sequence[torch.device], folder: Path, command_line: bool
) -> None:
    """Leave the job's result, or an error that is meant for the user, in `folder`. Other errors go to torch."""
    size = str(len(devices))
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)
    torch.set_num_threads(max(torch.get_num_threads() // len(devices), 1))
    # Unless the user gave an address, meet through a file: torch's store would listen on every network interface.
    rendezvous_file = None if _master_address() else folder / "rendezvous"
    with ExitStack() as stack:
        if command_line:
            stack.enter_context(logging_to_console())
            stack.enter_context(command_line_wording())
        try:
            result = _run_in_group(job, devices[rank], rendezvous_file)
        except (OdtkError, OSError, KeyboardInterrupt) as error:
            result = error
    (folder / str(rank)).write_bytes(pickle.dumps(result))
    sys.exit(isinstance(result, BaseException))  # a failure makes the parent end workers that wait for this one


def _wait_for(workers: torch.multiprocessing.ProcessContext) -> None:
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


def _result(folder: Path, rank: int, exit_code: int) -> Any:
    if (path := folder / str(rank)).exists():
        return pickle.loads(path.read_bytes())
    how = f"was killed by signal {-exit_code}" if exit_code < 0 else f"ended with exit code {exit_code}"
    return _WorkerDied(f"worker {rank} of this job {how}")
