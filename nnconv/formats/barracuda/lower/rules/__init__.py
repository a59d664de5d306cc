"""How each core op becomes Barracuda layers. Importing this registers them."""

from nnconv.formats.barracuda.lower.rules import elementwise, images, linear, movement  # noqa: F401
