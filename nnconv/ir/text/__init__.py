"""Writes a graph as text. `nnconv.formats.text` parses it back, and docs/ir.md describes it."""
