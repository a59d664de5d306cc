"""Lets the rule for a custom layer call the rules of the layers that it is made of."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.model.network import flatten
from nnconv.formats.keras.model.registry import rule_for
from nnconv.formats.keras.model.weight_roles import implied_options
from nnconv.ir import Value
from nnconv.ops import Builder
from nnconv.tensor import Tensor

if TYPE_CHECKING:
    from nnconv.formats.keras.lift.layer import KerasLayer


def apply_sublayer(
    layer: KerasLayer, build: Builder, path: str, kind: str, /, *inputs: Any, **options: Any
) -> Any:
    if (rule := rule_for(kind)) is None:
        raise UnsupportedError(f"its rule applies a {kind!r}, which has no rule")
    kwargs = {key: item for key, item in options.items() if any(flatten(item, Value))}
    config = {key: item for key, item in options.items() if key not in kwargs}
    stored = layer.weights_under(path)
    roles = rule.weights(config)
    if len(roles) > len(stored):
        roles = rule.weights({"use_bias": False} | config)
    weights = _matched(roles, stored)
    if weights is None:
        raise ModelError(f"a {kind} needs the weights {roles}, but {path!r} has {list(stored)}")
    for role, weight in weights.items():
        config = implied_options(kind, role, weight.shape) | config
    inner = layer.inner(kind, config, weights)
    results = inner.call(build, *inputs, **kwargs)
    layer.input_masks.update(zip(results, inner.output_masks))
    return results[0] if len(results) == 1 else results


def _matched(roles: list[str], stored: dict[str, Tensor]) -> dict[str, Tensor] | None:
    """In order, unless the sublayer has parts, which each kind of file orders in its own way."""
    if len(roles) != len(stored):
        return None
    if len({name.rpartition("/")[0] for name in stored}) <= 1:
        return dict(zip(roles, stored.values()))
    found = {_plain(name): weight for name, weight in stored.items()}
    if found.keys() != set(map(_plain, roles)):
        return None
    return {role: found[_plain(role)] for role in roles}


def _plain(role: str) -> str:
    """Attention's parts go by attribute in a .keras file, and by name in an .h5 file."""
    return role.lstrip("_").removeprefix("attention_").replace("_dense/", "/")
