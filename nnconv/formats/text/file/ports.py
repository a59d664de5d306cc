"""The arguments of `Input` and `Output`."""

from __future__ import annotations

from typing import Any

from nnconv.errors import ModelError, did_you_mean
from nnconv.ir import Port, Size, Type
from nnconv.ir.attributes import converter
from nnconv.ir.model import plain_port
from nnconv.ops.define import require

_FIELDS: dict[str, Any] = {
    "name": str,
    "source_name": str,
    "source_shape": tuple[Size, ...] | None,
    "axes": tuple[int | None, ...] | None,
    "has_batch": bool,
    "feeds": str | None,
    "is_setting": bool,
}
_MAPPINGS: dict[str, Any] = {"aliases": tuple[str, str], "axis_names": tuple[int | None, str]}


def port_from(type: Type, usual_name: str, /, name: str | None = None, **fields: Any) -> Port:
    name = usual_name if name is None else _field("name", name)
    port = plain_port(name, type.shape)._replace(**{k: _field(k, v) for k, v in fields.items()})
    if port.axes is not None and type.shape is not None:
        known = [axis for axis in port.axes if axis is not None]
        fits = len(port.axes) == len(type.shape) and len(set(known)) == len(known)
        rank = len(type.shape if port.source_shape is None else port.source_shape)
        require(fits and all(0 <= axis < rank for axis in known), f"its axes do not fit {type}")
    return port


def _field(key: str, value: Any) -> Any:
    if key not in Port._fields:
        raise ModelError(f"a port has no {key!r}.{did_you_mean(key, Port._fields)}")
    try:
        if key in _MAPPINGS:
            return dict(map(converter(_MAPPINGS[key]), dict(value).items()))
        return converter(_FIELDS[key])(value)
    except (TypeError, ValueError):
        raise ModelError(f"the {key} of a port cannot be {value!r}") from None
