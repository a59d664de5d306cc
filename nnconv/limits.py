"""Bounds on untrusted input, all far above what real models need. docs/limits.md lists them."""

MAX_NODES = 1_000_000
"""Nodes in a graph at any stage, constants included."""

MAX_NESTING = 64
"""Depth of models within models."""

MAX_ELEMENTS = 2**33
"""Elements of one weight."""

MAX_MADE_ELEMENTS = 2**26
"""Elements of a constant that the file only describes and nnconv has to fill in."""
