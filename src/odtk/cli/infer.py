"""`odtk infer`."""

import logging
from typing import Annotated

from cyclopts import Parameter

from odtk.errors import OdtkError
from odtk.inference.job.settings import InferSettings

logger = logging.getLogger(__name__)

_DEFAULTS = InferSettings()


def infer(model: str, /, *, settings: Annotated[InferSettings, Parameter(name="*")] = _DEFAULTS) -> None:
    """Find objects in images of any size.

    Parameters
    ----------
    model
        A checkpoint, an .onnx file, a TensorRT .plan or .engine, or the URL of a model on a Triton server.
    """
    from collections import Counter

    from odtk.inference.job import run as job

    if (outcome := job.infer(model, settings)) is None:
        return
    results = outcome.results
    assert results.scores is not None
    counts = Counter(results.categories[label].name for label in results.labels[results.scores >= outcome.threshold])
    counted = ", ".join(f"{name} {count:,}" for name, count in counts.most_common()) or "none"
    summary = (
        f"{', '.join(map(str, settings.output))}: {len(results):,} detections in {len(results.images):,} image(s); "
        f"with a score of {outcome.threshold:.2f} or more: {counted}"
    )
    if outcome.report is None:
        print(summary)
    else:
        logger.info(summary)
        print(outcome.report.table())
    if outcome.failures:
        raise OdtkError(
            f"{len(outcome.failures):,} image(s) could not be used, and are missing from the results; "
            "once they are mended, the same command runs only those"
        )
