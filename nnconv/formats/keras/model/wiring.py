"""Puts the calls in a model into an order in which they can run, and checks that they connect."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.keras.model.encodings import Ref
from nnconv.formats.keras.model.network import Call, flatten
from nnconv.formats.keras.model.specs import LOSS_KINDS, LayerSpec
from nnconv.limits import MAX_NODES

_MAX_OUTPUTS = 2**12


class WiredCall(NamedTuple):
    layer: LayerSpec
    call: Call
    operands: list[Ref]
    results: list[Ref]
    inner: CallOrder | None
    """Of a nested model."""


class CallOrder:
    def __init__(self, model: LayerSpec) -> None:
        self.model = model
        self.by_name = {layer.name: layer for layer in model.layers}
        self.inputs: list[Ref] = list(flatten(model.inputs, Ref))
        self.outputs: list[Ref] = list(flatten(model.outputs, Ref))
        for ref in self.inputs:
            if ref.layer not in self.by_name:
                raise ModelError(f"its input {ref.layer!r} is not one of its layers")
        self.size = len(self.inputs)
        """The tensors of all calls, counted through nested models."""
        self.steps = self._in_order(self._steps())
        self._check_unused_calls()

    def _steps(self) -> list[WiredCall]:
        layers = self.model.layers
        calls = [
            (layer, index, call, list(flatten(call, Ref)))
            for layer in layers
            for index, call in enumerate(layer.calls)
        ]
        last_outputs: dict[str, int] = {}
        counted_from_zero = set()
        for name, index, tensor in [*self.outputs, *[ref for call in calls for ref in call[3]]]:
            if tensor:
                last_outputs[name] = max(last_outputs.get(name, 0), min(tensor, _MAX_OUTPUTS))
            if not index:
                counted_from_zero.add(name)
        nested = {layer: CallOrder(layer) for layer in layers if layer.layers}
        steps = []
        for layer, index, call, operands in calls:
            if inner := nested.get(layer):
                # Building a nested model usually counts as its call 0, which is not stored.
                index = index if layer.name in counted_from_zero else index + 1
                count = len(inner.outputs)
                self.size += inner.size + count + 1
            else:
                count = last_outputs.get(layer.name, 0) + 1
                self.size += count + len(operands)
            if self.size > MAX_NODES:
                raise UnsupportedError(
                    f"the calls in model {self.model.name!r} pass more than {MAX_NODES} tensors"
                )
            results = [Ref(layer.name, index, tensor) for tensor in range(count)]
            steps.append(WiredCall(layer, call, operands, results, inner))
        return steps

    def _in_order(self, steps: list[WiredCall]) -> list[WiredCall]:
        known, ordered = set(self.inputs), []
        ready = deque([(step, iter(step.operands)) for step in steps])
        waiting: dict[Ref, list[tuple[WiredCall, Iterator[Ref]]]] = {}
        while ready:
            entry = step, unchecked = ready.popleft()
            for ref in unchecked:
                if ref not in known:
                    waiting.setdefault(ref, []).append(entry)
                    break
            else:
                ordered.append(step)
                known.update(step.results)
                for ref in step.results:
                    ready.extendleft(reversed(waiting.pop(ref, [])))
        for ref in self.outputs:
            if ref not in known:
                lost = next(iter(waiting), ref)
                raise self._miswired(f"uses layer {lost.layer!r}, which is missing or cyclic")
        return ordered

    def _check_unused_calls(self) -> None:
        """Keras stores only the calls that a model needs, so one left over shows a wrong link.

        People also cut a model short by editing its outputs, which leaves other layers unused.
        """
        if self.model.generation == 3:
            suspects = [step for step in self.steps if len(step.layer.calls) > 1]
        else:
            suspects = self.steps if any(layer.shared_id for layer in self.model.layers) else []
        if not suspects:
            return
        refs = [*self.outputs, *[ref for step in self.steps for ref in step.operands]]
        used = {ref[:2] for ref in refs}
        for layer, _, _, results, _ in suspects:
            if results and results[0][:2] not in used and layer.kind not in LOSS_KINDS:
                raise self._miswired(f"never uses a result of layer {layer.name!r}")

    def _miswired(self, fault: str) -> ModelError:
        return ModelError(
            f"model {self.model.name!r} {fault}. Keras 2 and early Keras 3 can save wrong links "
            "for a layer that another model also calls; build the model again without such layers"
        )
