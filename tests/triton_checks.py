"""Checking Triton kernels on a machine with no GPU."""

import contextlib
import os
from types import SimpleNamespace

import pytest

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"  # as it is in the process that test_triton_kernels.py starts


def compile_instead_of_launching(monkeypatch):
    """From now on, a launch only builds its kernel for an H100. Returns the list that their names are added to.

    The compiler refuses some code that the interpreter runs.
    """
    triton, built = pytest.importorskip("triton"), []
    target, run = triton.backends.compiler.GPUTarget("cuda", 90, 32), triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: "no device", get_current_stream=lambda _: 0, get_current_target=lambda: target
    )

    def build(kernel, *arguments, warmup, **options):
        assert "enable_fp_fusion" in options, "its default changes in Triton 3.10"
        assert run(kernel, *arguments, warmup=True, **options).asm["cubin"]
        built.append(kernel.__name__)

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", build)
    monkeypatch.setattr("torch.cuda.device", contextlib.nullcontext)
    return built
