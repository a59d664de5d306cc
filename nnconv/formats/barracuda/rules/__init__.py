"""What each of Barracuda's layers means in core ops. Importing this registers the rules."""

from nnconv.formats.barracuda.rules import (  # noqa: F401
    draws,
    elementwise,
    images,
    linear,
    movement,
)
