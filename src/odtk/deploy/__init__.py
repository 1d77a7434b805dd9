"""Exporting a model for ONNX Runtime, OpenVINO, TensorRT, Triton and DeepStream."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from odtk._utils.atomic import PathLike
from odtk.deploy.settings import ExportSettings
from odtk.errors import require

if TYPE_CHECKING:
    from odtk.deploy.exporting import Export

__all__ = ["ExportSettings", "export"]


def export(model: PathLike, out: PathLike, **options: Any) -> "Export":
    """Write `out`, and compare its answers with the model's. The options are the fields of `ExportSettings`."""
    from odtk.deploy.planning import plan

    model, out, settings = Path(model), Path(out), ExportSettings(**options)
    wanted = plan(model, out, settings)
    for module in ("onnx", "onnxruntime"):
        require(module, "onnx")
    from odtk.deploy.exporting import run

    return run(model, out, wanted, settings)
