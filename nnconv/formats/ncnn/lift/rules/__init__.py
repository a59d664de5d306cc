"""The rules that lift ncnn's layers. Importing a module fills the table."""

from nnconv.formats.ncnn.lift.rules import elementwise, linear, movement, norms, sequences, windows

__all__ = ["elementwise", "linear", "movement", "norms", "sequences", "windows"]
