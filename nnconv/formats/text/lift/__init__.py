"""Fits a graph that holds core ops already to a target."""
