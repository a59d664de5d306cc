"""Functions of NumPy and others that have no op, built out of core ops for the formats to share."""
