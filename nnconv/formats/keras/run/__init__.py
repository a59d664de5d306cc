"""Runs a source in Keras itself, where that is safe."""
