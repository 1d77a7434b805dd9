"""`odtk export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from odtk.deploy import ExportSettings

_DEFAULTS = ExportSettings()


def export(model: Path, out: Path, /, *, settings: Annotated[ExportSettings, Parameter(name="*")] = _DEFAULTS) -> None:
    """Export a model to ONNX, a TensorRT engine, a Triton repository or DeepStream.

    Parameters
    ----------
    model
        A checkpoint. An exported .onnx file can also become an engine, and either can go to Triton.
    out
        An .onnx, .plan or .engine file, or a folder for --to triton or --to deepstream.
    """
    from odtk import deploy
    from odtk.inference.runtimes.base import import_torch_for

    import_torch_for(model)
    print(deploy.export(model, out, **vars(settings)))
