"""Runs models in child processes, for any format that has a runtime."""
