"""One rule for each Keras layer, of any generation and rank. Importing this registers them."""

from nnconv.formats.keras.layers import (  # noqa: F401
    activation,
    convolution,
    core,
    merging,
    normalization,
    pooling,
    reshaping,
)
