"""Parses and writes the text and its file of weights."""
