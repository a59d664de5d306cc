"""What each of ncnn's layers means in core ops. Importing this registers the rules."""

from nnconv.formats.ncnn.lift.rules import elementwise, linear, movement, norms, sequences, windows  # noqa: F401
