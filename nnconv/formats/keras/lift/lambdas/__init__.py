"""Reads the Python bytecode of Lambda layers as data. Nothing here ever runs it."""
