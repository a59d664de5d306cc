"""One rule for each Keras layer, of any generation and rank.

Importing this registers the common ones. The others load when a model needs one.
"""

from nnconv.formats.keras.lift.rules import (  # noqa: F401
    activation,
    convolution,
    core,
    features,
    merging,
    nesting,
    norms,
    operations,
    pooling,
    reshaping,
)
from nnconv.formats.keras.model.registry import LAYER_RULES, KerasRule


def all_rules() -> dict[str, KerasRule]:
    """With those that a plain convolutional model has no use for."""
    from nnconv.formats.keras.lift.rules import (  # noqa: F401
        applications,
        attention,
        images,
        lambda_layer,
        locally_connected,
        recurrent,
        refused,
        sequences,
    )

    return LAYER_RULES


LAYER_RULES.load_rare_rules = all_rules
