"""Lets a plug-in define ops of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nnconv.errors import PassError
from nnconv.formats.frontend.plugins import guarded
from nnconv.ir import Op, Type
from nnconv.ops import CORE_OPS, Builder
from nnconv.ops.define import Infer, define

_CUSTOM: set[str] = set()


def custom_op(
    *, data_operands: int | None = None, expand: Callable[..., Any] | None = None
) -> Callable[[Infer], Op]:
    """Make an op of `function(*operands, **attrs)`, which gives its result's type, or a list.

    `build.Name(...)` then adds one. Operands after the first `data_operands` are weights.
    `expand(build, *operands, **attrs)` expands it into core ops, for targets with no layer for it.
    """

    def register(infer: Infer) -> Op:
        name = infer.__name__
        if (name in CORE_OPS and name not in _CUSTOM) or hasattr(Builder, name):
            raise PassError(f"the op name {name!r} is taken")

        def checked(*operands: Any, **attrs: Any) -> Type | list[Type]:
            result = infer(*operands, **attrs)
            for each in result if isinstance(result, list) and result else [result]:
                if not isinstance(each, Type) or each.dtype is None or each.shape is None:
                    raise TypeError(f"op {name} must give a Type or a list of them, not {each!r}")
            return result

        _CUSTOM.add(name)
        return define(
            name,
            checked,
            defaults=infer.__kwdefaults__,
            data_operands=data_operands,
            expand=expand and guarded(expand),
        )

    return register
