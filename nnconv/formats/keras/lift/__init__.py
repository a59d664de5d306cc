"""From Keras's own layers to core ops."""
