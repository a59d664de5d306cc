"""Changes to a graph of a source's own layers, made in the source's terms."""
