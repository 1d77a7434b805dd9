"""Finding objects in images with a trained model, on any runtime. `Detector` loads on first use."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from odtk.inference.detector import Detector

__all__ = ["Detector"]


def __getattr__(name: str) -> Any:
    if name != "Detector":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from odtk.inference.detector import Detector

    return Detector
