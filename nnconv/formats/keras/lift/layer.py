"""How a rule is declared, and what it can ask about the layer that it converts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.lift import activations
from nnconv.formats.keras.lift.calls import apply_rule, checked_rule
from nnconv.formats.keras.lift.masks import Mask
from nnconv.formats.keras.model.network import flatten
from nnconv.formats.keras.model.registry import LAYER_RULES, rule_for
from nnconv.formats.keras.model.weight_roles import implied_options
from nnconv.ir import FLOAT32, Size, Value
from nnconv.limits import MAX_MADE_ELEMENTS
from nnconv.ops import Builder
from nnconv.ops.library.windows import on_channels_last
from nnconv.sizes import is_fixed
from nnconv.tensor import Strided, Tensor

keras_layer = LAYER_RULES.rule


class KerasLayer:
    def __init__(
        self,
        kind: str,
        config: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        generation: int,
        states: list[tuple[str, Value]] | None = None,
    ) -> None:
        self.kind = kind
        self.config = config
        self.weights = weights
        self.generation = generation
        """The major version of the Keras that saved it."""
        self.states = [] if states is None else states
        """The named values that stateful layers add to the model's outputs."""
        self.input_masks: dict[Value, Mask] = {}
        self.output_masks: Sequence[Mask] = ()

    def mask(self, x: Value) -> Value | None:
        """The boolean mask of an input, usually of shape `x.shape[:-1]`."""
        mask = self.input_masks.get(x)
        if callable(mask):
            mask = self.input_masks[x] = mask()
        return mask

    def set_masks(self, *masks: Mask) -> None:
        """Give the outputs their masks, in order."""
        self.output_masks = masks

    def weights_under(self, prefix: str) -> dict[str, Tensor]:
        """The weights of a sublayer such as "cell", by its own roles."""
        start = prefix.rstrip("/") + "/"
        return {
            role[len(start) :]: tensor
            for role, tensor in self.weights.items()
            if role.startswith(start)
        }

    def inner(
        self, kind: str, config: Mapping[str, Any], weights: Mapping[str, Tensor]
    ) -> KerasLayer:
        """A layer that this one wraps, to `call`. It sees the same masks."""
        inner = KerasLayer(kind, config, weights, self.generation, self.states)
        inner.input_masks = dict(self.input_masks)
        return inner

    def wrapped(self, spec: Mapping[str, Any], folder: str = "layer") -> KerasLayer:
        """The inner layer that a serialised one describes, with the weights under `folder`."""
        return self.inner(spec["class_name"], spec["config"], self.weights_under(folder))

    def call(self, build: Builder, /, *args: Any, **kwargs: Any) -> list[Value]:
        """Lift an inner layer. Its `output_masks` are set afterwards."""
        try:
            return apply_rule(checked_rule(self, kwargs), self, build, list(args), kwargs)
        except UnsupportedError as error:
            if type(error) is not UnsupportedError:
                raise
            raise UnsupportedError(f"in its {self.kind}: {error}") from error

    def apply(self, build: Builder, path: str, kind: str, /, *inputs: Any, **options: Any) -> Any:
        """Call a sublayer of the Keras class `kind`, whose weights are those under `path`.

        `options` are those of its constructor and its call. Sizes follow from the weights.
        """
        if (rule := rule_for(kind)) is None:
            raise UnsupportedError(f"its rule applies a {kind!r}, which has no rule")
        kwargs = {key: item for key, item in options.items() if any(flatten(item, Value))}
        config = {key: item for key, item in options.items() if key not in kwargs}
        stored = self.weights_under(path)
        roles = rule.weights(config)
        if len(roles) > len(stored):
            roles = rule.weights({"use_bias": False} | config)
        weights = _matched(roles, stored)
        if weights is None:
            raise ModelError(f"a {kind} needs the weights {roles}, but {path!r} has {list(stored)}")
        for role, weight in weights.items():
            config = implied_options(kind, role, weight.shape) | config
        inner = self.inner(kind, config, weights)
        results = inner.call(build, *inputs, **kwargs)
        self.input_masks.update(zip(results, inner.output_masks))
        return results[0] if len(results) == 1 else results

    def activate(self, build: Builder, x: Value, activation: Any) -> Value:
        """The activation is a name, or a serialised function or layer."""
        if activations.is_layer(activation):
            return self.wrapped(activation).call(build, x)[0]
        return activations.activate(build, x, activation, self.generation)

    @property
    def spatial_rank(self) -> int:
        """2 for Conv2D, and so on."""
        return int(self.kind[self.kind.rindex("D") - 1])

    def weight(self, role: str, *shape: Size | None) -> Tensor:
        """A weight, checked against a shape in which None and free sizes match anything."""
        if role not in self.weights:
            raise ModelError(f"its {role} is missing from the file")
        tensor = self.weights[role]
        wanted = [size if size is not None and is_fixed(size) else None for size in shape]
        if len(shape) != len(tensor.shape) or any(
            size not in (None, found) for size, found in zip(wanted, tensor.shape)
        ):
            raise ModelError(f"its {role} has the shape {list(tensor.shape)}, not {wanted}")
        return tensor

    def weight_or(self, role: str, fill: float, *shape: int) -> Tensor:
        """A weight that the layer's options may leave out."""
        if role in self.weights:
            return self.weight(role, *shape)
        if prod(shape) > MAX_MADE_ELEMENTS:
            raise ModelError(f"its sizes call for a weight of the impossible shape {list(shape)}")
        return Strided(np.full(shape, fill, FLOAT32))

    def per_axis(self, option: int | Sequence[int]) -> tuple[int, ...]:
        """One number for each spatial axis."""
        rank = self.spatial_rank
        numbers = (option,) * rank if isinstance(option, int) else tuple(option)
        if len(numbers) != rank or not all(type(number) is int for number in numbers):
            raise ModelError(f"{option} is not one whole number for each of its {rank} axes")
        if max(numbers) > MAX_MADE_ELEMENTS:
            raise ModelError(f"{option!s:.60} is past the limit of {MAX_MADE_ELEMENTS:,}")
        return numbers

    def on_image(
        self, build: Builder, x: Value, data_format: str | None, change: Callable[[Value], Value]
    ) -> Value:
        """Apply a function of channels-first images to a tensor in the layer's own format."""
        image_rank = self.spatial_rank + 2
        if x.rank < image_rank:
            raise ModelError(f"its input has {x.rank} axes, not {image_rank}")
        if x.rank > image_rank:  # further leading axes are more of the batch
            outer = x.shape[: x.rank - image_rank + 1]
            images = build.reshape(x, (-1, *x.shape[len(outer) :]))
            y = self.on_image(build, images, data_format, change)
            return build.reshape(y, (*outer, *y.shape[1:]))
        return change(x) if data_format == "channels_first" else on_channels_last(build, x, change)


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


def outputs_first(kernel: Tensor) -> Tensor:
    """(*window, a, b) -> (b, a, *window)"""
    rank = len(kernel.shape)
    return kernel.transpose(rank - 1, rank - 2, *range(rank - 2))
