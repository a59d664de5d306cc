"""Measures converted models in their runtime: orders of passes, and the layers of one model."""

from nnconv.tuning.benchmark import tune
from nnconv.tuning.profiling import Profile, profile
from nnconv.tuning.results import Candidate, Comparison, Tuning

__all__ = ["Candidate", "Comparison", "Profile", "Tuning", "profile", "tune"]
