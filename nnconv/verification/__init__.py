"""Runs a source and its conversion in real runtimes, and finds where they part."""

from nnconv.verification.check import Verification, verify
from nnconv.verification.culprit import Culprit, find_culprit
from nnconv.verification.protection import measure_protection

__all__ = ["Culprit", "Verification", "find_culprit", "measure_protection", "verify"]
