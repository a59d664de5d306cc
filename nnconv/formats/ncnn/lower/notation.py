"""How the IR's text holds the layers that a .param source keeps, and its stored arrays."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from nnconv.formats.ncnn.file.layouts import slots_of
from nnconv.formats.ncnn.file.storage import Decoded, Weight
from nnconv.formats.ncnn.file.vocabulary import layer_op
from nnconv.ir import Node, Op
from nnconv.ir.text.notation import Absent, Call, Notation, tensor_of
from nnconv.ops.define import require
from nnconv.tensor import Deferred, Tensor


class NcnnNotation(Notation):
    def call_for(self, thing: Any) -> Call | None:
        if isinstance(thing, Weight):
            fields = {key: own for key, own in thing._asdict().items() if own and key != "tensor"}
            return Call("ncnn.array", [thing.tensor], fields)
        if isinstance(thing, Decoded):
            values = Deferred(thing.shape, thing.dtype, lambda: thing)
            return Call("ncnn.decoded", [values, thing.stored])
        return None

    def functions(self) -> Mapping[str, Callable[..., Any]]:
        return {"ncnn.array": _array, "ncnn.decoded": _decoded}

    def model_detail(self) -> Any:
        return self.graph.info.detail

    def set_model_detail(self, detail: Any) -> None:
        """The parameters of the Input layers, by position."""
        self.graph.info.detail = {key: _params(own) for key, own in dict(detail or {}).items()}

    def attributes_of(self, node: Node) -> Mapping[str, Any] | None:
        is_kept = node.op.domain == "ncnn" and self.graph.core is None and not node.refusal
        return node.attrs if is_kept else None

    def node_from(
        self, kind: str, operands: int, results: int, attributes: Mapping[str, Any]
    ) -> tuple[Op, Mapping[str, Any], Any]:
        require(bool(re.fullmatch(r"\S+", kind)) and results > 0, f"{kind!r} is no ncnn layer")
        require(attributes.keys() <= {"params", "weights"}, "it takes only params and weights")
        params, weights = _params(attributes.get("params", {})), attributes.get("weights", ())
        require(all(isinstance(own, Weight) for own in weights), "its weights need ncnn.array")
        if (slots := slots_of(kind, params)) is not None:
            wanted, held = [slot.size for slot in slots], [own.tensor.size for own in weights]
            require(wanted == held, f"its parameters call for arrays of {wanted}, not {held}")
        return layer_op(kind), {"params": params, "weights": tuple(weights)}, None


def _array(tensor: Any, tagged: bool = False, exact: bool = False, stored: Any = None) -> Weight:
    copied = None if stored is None else tensor_of(stored)
    return Weight(tensor_of(tensor), bool(tagged), bool(exact), copied)


def _decoded(values: Any, stored: Any) -> Tensor:
    tensor = tensor_of(values)
    if isinstance(tensor, Absent):
        return tensor
    return Decoded(tensor.shape, tensor_of(stored), lambda: tensor)


def _params(given: Any) -> dict[int, Any]:
    for key, value in dict(given).items():
        items = value if isinstance(value, list) else [value]
        is_value = isinstance(value, str) or all(type(item) in (int, float) for item in items)
        require(type(key) is int and is_value, f"{key!r}: {value!r} is no parameter of a layer")
    return dict(given)
