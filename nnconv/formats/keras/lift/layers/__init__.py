"""One rule for each Keras layer, of any generation and rank.

Importing this registers the common ones. Those of `everything` load when a model needs one.
"""

from nnconv.formats.keras.lift.layers import (  # noqa: F401
    activation,
    convolution,
    core,
    features,
    merging,
    normalization,
    operations,
    pooling,
    reshaping,
)
