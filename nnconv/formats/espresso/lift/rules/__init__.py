"""What each of Espresso's layers means in core ops. Importing this registers the rules."""

from nnconv.formats.espresso.lift.rules import elementwise, movement, norms, weighted  # noqa: F401
