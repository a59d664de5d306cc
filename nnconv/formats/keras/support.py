"""What `nnconv ops` says of Keras."""

from __future__ import annotations

from nnconv.formats.keras.lift.activations import ACTIVATIONS
from nnconv.formats.keras.lift.functions.table import FUNCTIONS
from nnconv.formats.keras.lift.rules import all_rules
from nnconv.formats.keras.lift.rules.nesting import batch_to_time, time_to_batch
from nnconv.formats.keras.lift.rules.refused import refuse

_HIDDEN = (refuse, batch_to_time, time_to_batch)


def supported() -> dict[str, list[str]]:
    return {
        "From Keras: layers": [
            k for k, rule in all_rules().items() if rule.function not in _HIDDEN
        ],
        "From Keras: activations": list(ACTIVATIONS),
        "From Keras: functions, as layers or inside a Lambda": list(FUNCTIONS),
    }
