"""The smallest Triton kernel, to find out whether this machine can build and launch one."""

import torch
import triton
import triton.language as tl


@triton.jit
def _store_one(out: tl.tensor) -> None:
    tl.store(out, 1)


def launch(device: torch.device) -> None:
    """Raises whatever Triton raises. Nothing waits for the device, so this can run while a graph is recorded."""
    with torch.cuda.device(device):
        _store_one[(1,)](torch.empty(1, dtype=torch.int32, device=device), enable_fp_fusion=False)
