"""What `nnconv ops` says of Keras."""

from __future__ import annotations

from nnconv.formats.keras.lift.activations import ACTIVATIONS
from nnconv.formats.keras.lift.functions.table import FUNCTIONS
from nnconv.formats.keras.lift.layers.refused import refuse
from nnconv.formats.keras.lift.registry import all_rules


def supported() -> dict[str, list[str]]:
    return {
        "From Keras: layers": [k for k, rule in all_rules().items() if rule.function is not refuse],
        "From Keras: activations": list(ACTIVATIONS),
        "From Keras: functions, as layers or inside a Lambda": list(FUNCTIONS),
    }
