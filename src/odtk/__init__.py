"""Find rotated objects in images. Names load on first use, so `import odtk` is instant and does not import torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from odtk.deploy import export as export
    from odtk.detections import Detections as Detections
    from odtk.errors import OdtkError as OdtkError
    from odtk.geometry import box_iou as box_iou
    from odtk.geometry import nms as nms
    from odtk.inference import Detector as Detector
    from odtk.metrics import evaluate as evaluate
    from odtk.training import train as train

_HOMES = {
    "Detections": "detections",
    "Detector": "inference",
    "OdtkError": "errors",
    "box_iou": "geometry",
    "evaluate": "metrics",
    "export": "deploy",
    "nms": "geometry",
    "train": "training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'odtk' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"odtk.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
