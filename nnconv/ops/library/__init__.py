"""Functions and parts of layers that have no op, built out of core ops for the formats to share."""
