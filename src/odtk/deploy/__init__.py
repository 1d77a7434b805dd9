"""Exporting a model for ONNX Runtime, OpenVINO, TensorRT, Triton and DeepStream."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from odtk._utils.atomic import PathLike
from odtk.deploy.settings import ExportSettings
from odtk.errors import require

if TYPE_CHECKING:
    from odtk.deploy.pipeline import ExportResult

__all__ = ["ExportSettings", "export"]


def export(model: PathLike, out: PathLike, **options: Any) -> "ExportResult":
    """Write `out`, and compare its answers with the model's. The options are the fields of `ExportSettings`."""
    from odtk.deploy.plan import check_settings, plan_export
    from odtk.inference.runtimes.onnx import import_onnxruntime

    plan = plan_export(Path(model), Path(out), check_settings(ExportSettings(**options)))
    require("onnx", "onnx")
    import_onnxruntime()
    from odtk.deploy.pipeline import run_export

    return run_export(plan)
