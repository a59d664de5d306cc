"""Keras models, read without Keras and without running anything stored in them."""
