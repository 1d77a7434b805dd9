"""The chart of a training run, which is written beside its checkpoint."""

from pathlib import Path

from odtk._utils.atomic import replacing
from odtk.training.history import History

_INCHES, _DPI = (9, 3.4), 100
_PNG_METADATA = {"Description": "Training curves, written by odtk"}


def is_our_chart(path: Path) -> bool:
    """Whether a file is a chart that odtk wrote. Those of earlier releases have no description, and one size."""
    from PIL import Image

    try:
        with Image.open(path, formats=["PNG"]) as image:
            size, metadata = image.size, image.info
    except (OSError, Image.DecompressionBombError):
        return False
    is_earlier = size == (900, 340) and str(metadata.get("Software")).startswith("Matplotlib")
    return is_earlier or metadata.get("Description") == _PNG_METADATA["Description"]


def save_curves(history: History, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=_INCHES, layout="constrained")
    loss, quality = figure.subplots(1, 2, sharex=True)
    for column, name in enumerate(("class", "box"), 1):
        loss.plot([row[0] for row in history.losses], [row[column] for row in history.losses], label=name)
    steps = [score.iteration for score in history.scores]
    quality.plot(steps, [score.ap50 for score in history.scores], "o-", label="AP50")
    quality.plot(steps, [score.ap for score in history.scores], "o-", label="AP")
    loss.set(title="Training loss", xlabel="step", ylim=(0, None))
    quality.set(title="Validation", xlabel="step", ylim=(0, 1))
    for axes in (loss, quality):
        axes.grid(alpha=0.3)
        axes.legend()
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=_DPI, metadata=_PNG_METADATA)
