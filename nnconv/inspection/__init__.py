"""Describes a model of any format, or runs it, without converting it."""

from nnconv.inspection.summary import Inspection, inspect

__all__ = ["Inspection", "inspect"]
