"""One rule for each Keras layer, of any generation and rank. Importing this registers them."""

from nnconv.formats.keras.layers import (  # noqa: F401
    activation,
    applications,
    attention,
    convolution,
    core,
    features,
    images,
    lambda_layer,
    locally_connected,
    merging,
    normalization,
    operations,
    pooling,
    recurrent,
    refused,
    reshaping,
    sequences,
)
