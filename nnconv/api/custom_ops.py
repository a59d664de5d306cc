"""Lets a plug-in define ops of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from nnconv.blame import blaming
from nnconv.errors import NnconvError, PassError
from nnconv.formats.frontend.plugins import guarded
from nnconv.ir import Op, Trait, Type
from nnconv.ir.attributes import keyword_defaults, keyword_hints
from nnconv.ops import CORE_OPS, Builder
from nnconv.ops.define import Infer, define

_CUSTOM: set[str] = set()


def custom_op(
    *,
    traits: Iterable[Trait] = (),
    data_operands: int | None = None,
    axis_attrs: Iterable[str] = (),
    per_axis_attrs: Iterable[str] = (),
    fold: Callable[..., Any] | None = None,
    expand: Callable[..., Any] | None = None,
) -> Callable[[Infer], Op]:
    """Make an op of `function(*operands, **attrs)`, which gives its result's type, or a list.

    `build.Name(...)` then adds one, and holds its attributes against the function's annotations.
    Operands after the first `data_operands` are weights. `fold(*arrays, **attrs)` computes its
    one result with NumPy. `expand(build, *operands, **attrs)` expands it into core ops, for
    targets with no layer for it.
    """
    traits = (traits,) if isinstance(traits, Trait) else tuple(traits)
    if not all(isinstance(trait, Trait) for trait in traits):
        raise PassError("write custom_op(traits=[nnconv.Trait.ELEMENTWISE, ...])")
    axes = {"axis_attrs": tuple(axis_attrs), "per_axis_attrs": tuple(per_axis_attrs)}

    def register(infer: Infer) -> Op:
        name = infer.__name__
        if (name in CORE_OPS and name not in _CUSTOM) or hasattr(Builder, name):
            raise PassError(f"the op name {name!r} is taken")
        for attribute in (*axes["axis_attrs"], *axes["per_axis_attrs"]):
            if attribute not in keyword_defaults(infer):
                raise PassError(f"op {name} has no attribute {attribute!r}")

        @wraps(infer)
        def checked(*operands: Any, **attrs: Any) -> Type | list[Type]:
            result = infer(*operands, **attrs)
            for each in result if isinstance(result, list) and result else [result]:
                if not isinstance(each, Type) or each.dtype is None or each.shape is None:
                    raise TypeError(f"op {name} must give a Type or a list of them, not {each!r}")
            if fold and isinstance(result, list) and len(result) > 1:
                raise TypeError(f"op {name} has several results, so it cannot have a fold")
            return result

        _CUSTOM.add(name)
        op = define(
            name,
            checked,
            *traits,
            defaults=infer.__kwdefaults__,
            data_operands=data_operands,
            fold=fold and _guarded_fold(name, fold),
            expand=expand and guarded(expand),
            **axes,
        )
        op.hints = keyword_hints(infer, from_defaults=False)
        return op

    return register


def _guarded_fold(name: str, fold: Callable[..., Any]) -> Callable[..., Any]:
    """A large fold runs only when the weights are written, after every pass has ended."""

    def folded(*arrays: Any, **attrs: Any) -> Any:
        with blaming(f"the fold of op {name}", fold, but=(NnconvError, MemoryError)):
            return fold(*arrays, **attrs)

    return folded
