"""Lambda. Its function is read by the `lambdas` package, which loads only if a model needs it."""

from __future__ import annotations

from functools import partial
from typing import Any

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.frontend.rules import in_plain_words
from nnconv.formats.keras.lift.layer import KerasLayer, keras_layer
from nnconv.formats.keras.lift.way_out import lambda_way_out
from nnconv.formats.keras.model.network import flatten
from nnconv.ir import Value
from nnconv.ops import Builder

_READ_FROM_CONFIG = ("function", "function_type", "module", "mask_type", "mask_module")
# Keras only plans with these: the function alone decides the result.
_DECLARATIONS = ("output_shape", "output_shape_type", "output_shape_module", "output_dtype")


@keras_layer("Lambda", ignores=_READ_FROM_CONFIG + _DECLARATIONS, takes_integers=True, folds=True)
def lambda_layer(
    layer: KerasLayer, build: Builder, x: Any, *, arguments: Any = None, training: Any = None
) -> list[Value]:
    try:
        return _call(layer, build, x, arguments or {}, bool(training))
    except (UnsupportedError, ModelError) as error:
        if type(error) not in (UnsupportedError, ModelError):
            raise  # it has a way out of its own
        reason = str(error)
    except (TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
        reason = f"its function cannot be followed: {in_plain_words(error)}"
    raise UnsupportedError(lambda_way_out(reason, build.origins[0].name))


def _call(layer: KerasLayer, build: Builder, x: Any, arguments: Any, training: bool) -> list[Value]:
    from nnconv.formats.keras.lift.lambdas.stored import StoredFunction

    function = StoredFunction(layer.config, "function")
    if "training" in function.parameters:
        arguments = {**arguments, "training": training}
    if "mask" in function.parameters:
        arguments = {**arguments, "mask": _masks(layer, x)}
    results = _tensors(function.call(build, layer.generation, [x], arguments))

    name = build.origins[0].name

    def mask(place: int) -> Value | None:
        if layer.config.get("mask") is not None:
            stored = StoredFunction(layer.config, "mask")
            masks = stored.call(build, layer.generation, [x, _masks(layer, x)], {})
            return None if masks is None else _tensors(masks)[place]
        if layer.mask(results[place]) is not None:
            raise UnsupportedError(
                f"Lambda {name!r} returns its masked input unchanged, and Keras releases differ on "
                "whether the mask survives; give that layer a rule, with or without keeps_mask"
            )
        return None

    if layer.config.get("mask") is not None or any(map(layer.input_masks.get, results)):
        layer.set_masks(*[partial(mask, place) for place in range(len(results))])
    return results


def _masks(layer: KerasLayer, x: Any) -> Any:
    masks = [layer.mask(value) for value in flatten(x, Value)]
    if not any(masks):
        return None
    if isinstance(x, dict):
        return dict(zip(sorted(x), masks, strict=True))
    return masks[0] if isinstance(x, Value) else masks


def _tensors(result: Any) -> list[Value]:
    if isinstance(result, Value):
        return [result]
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    if not isinstance(result, tuple | list):
        raise UnsupportedError("its function returns something that is not a tensor")
    return [value for item in result for value in _tensors(item)]
