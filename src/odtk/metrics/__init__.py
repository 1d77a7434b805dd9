"""Scoring detections against labels. docs/scoring.md defines every metric."""

from odtk.metrics.report import Metrics, Report
from odtk.metrics.scoring import AveragePrecision, average_precision, evaluate, score

__all__ = ["AveragePrecision", "Metrics", "Report", "average_precision", "evaluate", "score"]
