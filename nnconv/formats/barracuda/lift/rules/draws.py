"""Random layers."""

from __future__ import annotations

from nnconv.formats.barracuda.lift.registry import BarracudaLayer, barracuda_layer, per_axis
from nnconv.ir import Value
from nnconv.ops import Builder

_NOTE = "its random layers keep their distributions, but not Unity's seeds or numbers"


@barracuda_layer("RandomNormal", "RandomUniform")
def noise(layer: BarracudaLayer, build: Builder, *like: Value) -> Value:
    build.graph.info.note(_NOTE)
    fields = layer.fields
    shape = per_axis([max(size, 1) for size in fields.pool]) if fields.pool else like[0].shape
    return build.Add(build.Mul(getattr(build, layer.kind)(shape=shape), fields.alpha), fields.beta)


@barracuda_layer("Multinomial")
def multinomial(layer: BarracudaLayer, build: Builder, x: Value) -> Value:
    build.graph.info.note(_NOTE)
    drawn = build.Multinomial(build.reshape(x, (x.shape[0], -1)), count=layer.fields.pool[0])
    return build.unsqueeze(drawn, [1, 2])
