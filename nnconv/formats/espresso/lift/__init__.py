"""From Espresso's own layers to core ops."""
