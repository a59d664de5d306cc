"""Quantisation, written once for all targets."""
