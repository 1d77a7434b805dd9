"""Every call to a private part of torch or Numba, each with a plain path for when that part is gone or has changed.

The plain paths give the same results, more slowly. Importing this module imports neither library.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

# What a call raises when its function has been removed or takes other arguments.
_CHANGED = (ImportError, AttributeError, TypeError, RuntimeError)


def foreach_copy_(targets: Sequence["Tensor"], sources: Sequence["Tensor"]) -> None:
    """`target.copy_(source)` for each pair, in few kernel launches."""
    _foreach("copy_", targets, sources)


def foreach_sub_(targets: Sequence["Tensor"], others: Sequence["Tensor"], alpha: float = 1.0) -> None:
    """`target.sub_(other, alpha=alpha)` for each pair, in few kernel launches."""
    _foreach("sub_", targets, others, alpha=alpha)


def _foreach(method: str, targets: Sequence["Tensor"], others: Sequence["Tensor"], *args: Any, **kwargs: Any) -> None:
    import torch

    # torch.foreach is public, but torch 2.11 has these functions only under private names.
    on_lists = getattr(getattr(torch, "foreach", None), method, None) or getattr(torch, f"_foreach_{method}", None)
    if on_lists is not None and targets:
        with suppress(TypeError):  # raised while the arguments are parsed, before any tensor has changed
            on_lists(tuple(targets), tuple(others), *args, **kwargs)
            return
    for target, other in zip(targets, others, strict=True):
        getattr(target, method)(other, *args, **kwargs)


def addmm_relu(bias: "Tensor", left: "Tensor", right: "Tensor") -> "Tensor":
    """`relu(bias + left @ right)`, as one cuBLAS kernel on a GPU."""
    import torch

    if _addmm_activation_works():
        return torch._addmm_activation(bias, left, right)
    return torch.addmm(bias, left, right).relu_()


@cache
def _addmm_activation_works() -> bool:
    import torch

    try:
        result = torch._addmm_activation(torch.ones(2), torch.ones(1, 1), torch.tensor([[-2.0, 1.0]]))
    except _CHANGED:
        return False
    return result.tolist() == [[0.0, 2.0]]


def onednn_convolution(
    weight: "Tensor", bias: "Tensor", stride: int, padding: int, groups: int, relu: bool
) -> Callable[..., "Tensor"] | None:
    """A function of `(x, residual=None)` that convolves, adds the residual and applies ReLU in one oneDNN call.

    It takes channels-last CPU tensors in the type of `weight`. Where torch cannot do this, the result is None.
    """
    return _onednn_convolution(weight, bias, stride, padding, groups, relu) if _onednn_works() else None


def _onednn_convolution(
    weight: "Tensor", bias: "Tensor", stride: int, padding: int, groups: int, relu: bool
) -> Callable[..., "Tensor"]:
    import torch

    layout = [padding] * 2, [stride] * 2, [1, 1], groups
    typical_input = [1, weight.shape[1] * groups, 64, 64]  # given a shape, oneDNN packs the weights for channels-last
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *layout, typical_input)
    operator = torch.ops.mkldnn._convolution_pointwise

    def convolve(x: "Tensor", residual: "Tensor | None" = None) -> "Tensor":
        if residual is None:
            return operator.default(x, packed, bias, *layout, "relu" if relu else "none", [], "")
        return operator.binary(x, residual, packed, bias, *layout, "add", None, "relu" if relu else None, [], None)

    return convolve


@cache
def _onednn_works() -> bool:
    """Try a small convolution whose answer is known, with and without a residual."""
    import torch

    if not torch.backends.mkldnn.is_available():
        return False
    x = torch.arange(-4, 4, dtype=torch.float32).view(1, 2, 2, 2).permute(0, 3, 1, 2)  # channels-last
    doubling = 2 * torch.eye(2, dtype=torch.float32)[..., None, None]
    try:
        convolve = _onednn_convolution(doubling, x.new_ones(2), stride=1, padding=0, groups=1, relu=True)
        return convolve(x).equal((2 * x + 1).relu()) and convolve(x, x).equal((3 * x + 1).relu())
    except _CHANGED:
        return False


def speed_up_cache_loads(compiled: Any) -> None:
    """Have a Numba function load its cached machine code without first setting up the whole compiler.

    That set-up takes ten times as long as the load.
    """
    try:
        from numba.core.runtime import rtsys

        disk_cache = compiled._cache
        plain_load, direct_load = disk_cache.load_overload, disk_cache._load_overload
    except _CHANGED:
        return

    def load_overload(*args: Any, **kwargs: Any) -> Any:
        try:
            rtsys.initialize(args[1])  # the target context
            return direct_load(*args, **kwargs)
        except (*_CHANGED, IndexError, OSError):
            return plain_load(*args, **kwargs)

    disk_cache.load_overload = load_overload


@cache
def numba_options_without_reference_counts() -> dict[str, bool]:
    """Options for a Numba function that allocates nothing. Counting references to its arrays slows inner loops."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return {}
    return {"_nrt": False} if hasattr(CPUTargetOptions, "_nrt") else {}


def prefer_512_bit_vectors(builder: Any) -> None:
    """Ask LLVM to use all of AVX-512 in the function that an llvmlite builder is writing."""
    with suppress(*_CHANGED):
        # llvmlite's own `add` accepts only the attributes on its list.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
