"""Benchmarks orders of passes: what each costs to compile, and how fast its result runs."""

from nnconv.tuning.contest import Candidate, Tuning, tune

__all__ = ["Candidate", "Tuning", "tune"]
