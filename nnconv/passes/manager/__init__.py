"""Finds passes by name and runs them."""
