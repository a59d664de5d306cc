"""From Barracuda's own layers to core ops."""
