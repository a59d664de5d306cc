"""What each of Barracuda's layers means in core ops. Importing this registers the rules."""

from nnconv.formats.barracuda.lift.rules import elementwise, images, linear, movement  # noqa: F401
