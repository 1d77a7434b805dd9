"""The overlap formula in plain torch operations."""

import torch

from odtk.geometry.overlap import bind

_overlap = bind(
    lambda function: function,
    {
        "absolute": torch.abs,
        "clamp": torch.clamp,
        "like": lambda value, _: value,
        "minimum": torch.minimum,
        "where": torch.where,
    },
)


def _columns(boxes: torch.Tensor) -> tuple[torch.Tensor, ...]:
    x, y, w, h, theta = boxes.to(torch.promote_types(boxes.dtype, torch.float32)).unbind(-1)
    return x, y, w, h, theta.cos(), theta.sin()


def broadcast_iou(a: torch.Tensor, b: torch.Tensor, *, over: str = "union") -> torch.Tensor:
    """IoU of (..., 5) with (..., 5), broadcast over the leading dimensions, in float32 or better.

    Nothing is checked and nothing waits for the device, so this works under autograd, `torch.compile`, CUDA graph
    capture and ONNX export.
    """
    return _overlap(*_columns(a), *_columns(b), over == "union")
