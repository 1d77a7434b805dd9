"""`odtk infer`."""

import logging
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from odtk.errors import OdtkError
from odtk.inference.job.settings import InferSettings

if TYPE_CHECKING:
    from odtk.inference.job.run import InferResult

logger = logging.getLogger(__name__)

_DEFAULTS = InferSettings()


def infer(model: str, /, *, settings: Annotated[InferSettings, Parameter(name="*")] = _DEFAULTS) -> None:
    """Find objects in images of any size.

    Parameters
    ----------
    model
        A checkpoint, an .onnx file, a TensorRT .plan or .engine, or the URL of a model on a Triton server.
    """
    from odtk.inference.job import run

    if (result := run.infer(model, settings)) is None:
        return
    if result.scalings:
        logger.info("Scale: " + "; ".join(f"{count:,} image(s) {how}" for how, count in result.scalings.most_common()))
    if result.report is None:
        print(_summary(result))
    else:
        logger.info(_summary(result))
        print(result.report.table())
    if result.failures:
        raise OdtkError(
            f"{len(result.failures):,} image(s) could not be used, and are missing from the results; "
            "once they are fixed, the same command runs only those"
        )


def _summary(result: "InferResult") -> str:
    by_class = ", ".join(f"{name} {count:,}" for name, count in result.counts.most_common()) or "none"
    files = ", ".join(
        str(path) if threshold == result.threshold else f"{path} (from a score of {threshold:.2f}, for scoring)"
        for path, threshold in result.file_thresholds.items()
    )
    return f"{files}: in {result.image_count:,} image(s), with a score of {result.threshold:.2f} or more: {by_class}"
