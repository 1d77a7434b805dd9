"""Finding objects in images with a trained model, on any runtime."""

from odtk.inference.detector import Detector

__all__ = ["Detector"]
