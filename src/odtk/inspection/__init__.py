"""What odtk understood of a labelled set, and what is wrong with it."""

from odtk.inspection.problems import Problem
from odtk.inspection.report import Inspection
from odtk.inspection.run import inspect

__all__ = ["Inspection", "Problem", "inspect"]
