"""Checking a Triton kernel on a machine with no GPU."""

import os
import subprocess
import sys

import pytest


def run_interpreted(module):
    """Run a test file as a script. Triton chooses its interpreter when it is first imported, hence a new process."""
    pytest.importorskip("triton")
    subprocess.run([sys.executable, "-m", module], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


def compiles(kernel, types, constants):
    """Whether it builds for an H100. The arguments not in `types` or `constants` are 32-bit integers."""
    import triton

    signature = dict.fromkeys(kernel.arg_names, "i32") | types | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(kernel, signature, constants)
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    return bool(triton.compile(source, target, {"enable_fp_fusion": True}).asm["cubin"])


def require_explicit_fp_fusion(monkeypatch):
    """In the interpreter, fail any launch that leaves fused arithmetic to Triton's default, which changes in 3.10."""
    from triton.runtime.interpreter import InterpretedFunction

    run = InterpretedFunction.run

    def checked_run(kernel, *arguments, **options):
        assert "enable_fp_fusion" in options, kernel
        return run(kernel, *arguments, **options)

    monkeypatch.setattr(InterpretedFunction, "run", checked_run)
