"""Scoring detections against labels. docs/scoring.md defines every figure."""

from odtk.metrics.report import Figures, Report
from odtk.metrics.scoring import AveragePrecision, average_precision, evaluate, score

__all__ = ["AveragePrecision", "Figures", "Report", "average_precision", "evaluate", "score"]
