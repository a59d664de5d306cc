"""Importing this registers the rules that a plain convolutional model has no use for, too."""

from nnconv.formats.keras.lift.layers import (  # noqa: F401
    applications,
    attention,
    images,
    lambda_layer,
    locally_connected,
    recurrent,
    refused,
    sequences,
)
