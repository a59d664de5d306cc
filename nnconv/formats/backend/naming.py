"""Unique names within a target's own rules."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from nnconv.ir import Graph, Value


class UniqueNames:
    def __init__(self, clean: Callable[[str], str] = str, taken: Iterable[str] = ()) -> None:
        self._clean = clean
        self._last_suffix = dict.fromkeys(taken, 0)

    def claim(self, wanted: str) -> str:
        """The name, cleaned, with a number after it if it is taken."""
        name = base = self._clean(wanted)
        while name in self._last_suffix:
            self._last_suffix[base] += 1
            name = f"{base}_{self._last_suffix[base]}"
        self._last_suffix[name] = 0
        return name


def name_values(graph: Graph, clean: Callable[[str], str]) -> dict[Value, str]:
    """Inputs and outputs choose first, then values that hold a source tensor, then the rest."""
    names = UniqueNames(clean)
    chosen: dict[Value, str] = {}
    ends = list(zip([*graph.inputs, *graph.outputs], graph.input_ports + graph.output_ports))
    for value, port in sorted(ends, key=lambda end: clean(end[1].name) != end[1].name):
        chosen[value] = names.claim(port.name)
        if chosen[value] != port.name:
            graph.info.note(f"{port.name!r} is called {chosen[value]!r} in the converted model")
    graph.rename_ports([chosen[value] for value, _ in ends])
    values = [value for node in graph for value in node.outputs if value not in chosen]
    for value in values:
        if value.label:
            chosen[value] = names.claim(value.label.name)
    for value in values:
        if not value.label:
            chosen[value] = names.claim(f"{value.producer.name}:{value.index}")
    return chosen
