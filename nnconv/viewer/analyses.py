"""What the page asks about a model when it needs it: blockers, costs and a weight's statistics."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnconv import api, formats
from nnconv.edit.session import Session
from nnconv.errors import EditError, NnconvError
from nnconv.ir import Graph, Node, Size
from nnconv.ops.costs import multiply_adds, node_multiply_adds
from nnconv.sizes import evaluate, is_fixed, leaves
from nnconv.viewer.describe import layer_ids
from nnconv.viewer.fields import MAX_SHOWN_VALUES, field_of

_BINS = 32
_USUAL_SIZE = 256


def blockers(graph: Graph, target: str) -> dict[str, Any]:
    """Why the graph does not convert to a target, by layer where a layer is the cause."""
    try:
        api.target_ports(graph, target, formats.target(target).default_io_layout)
    except NnconvError as error:
        problems = getattr(error, "problems", ())
        return {"message": error.args[0], "layers": [[p.layer, p.reason] for p in problems]}
    return {"message": "", "layers": []}


def costs(graph: Graph) -> dict[str, Any]:
    """The multiply-adds for one sample, by layer id. Layers with an unknown count are left out."""
    ids = layer_ids(graph)
    lifted = graph if graph.is_lifted else formats.source_format(graph).lift(graph, None)
    counts: dict[Node, Size | None]
    if graph.is_lifted:
        counts = {node: node_multiply_adds(node) for node in ids}
    else:
        by_origin = multiply_adds(lifted)
        counts = {node: by_origin.get(node.origins[0]) for node in ids if node.origins}
    batches = dict.fromkeys(map(str, lifted.batch_sizes), 1)
    sizes = {node: evaluate(count, batches) for node, count in counts.items() if count is not None}
    free = {
        str(leaf): _USUAL_SIZE
        for size in sizes.values()
        if not is_fixed(size)
        for leaf in leaves(size)
        if leaf.kind == "free"
    }
    numbers = {ids[node]: evaluate(size, free) for node, size in sizes.items()}
    return {
        "layers": {id: int(number) for id, number in numbers.items() if is_fixed(number)},
        "assumed": free,
    }


def statistics(graph: Graph, name: str) -> dict[str, Any]:
    tensor = Session(graph, None).tensor(name).const
    if tensor is None or tensor.dtype.kind not in "fiub":
        raise EditError(f"{name!r} is not a weight of numbers")
    array = tensor.numpy()
    finite = array[np.isfinite(array)]
    summary, histogram = _distribution(finite) if finite.size else ({}, [])
    summary["zeros"] = f"{np.count_nonzero(finite == 0):,} of {array.size:,}"
    summary["not finite"] = f"{array.size - finite.size:,}"
    values = field_of(tensor)["text"] if array.size <= MAX_SHOWN_VALUES else ""
    return {"summary": summary, "histogram": histogram, "values": values}


def _distribution(finite: Any) -> tuple[dict[str, str], list[int]]:
    """Computed on numbers scaled to at most 1, whose sums and differences cannot overflow."""
    least, most = finite.min(), finite.max()
    scale = max(abs(float(least)), abs(float(most))) or 1.0
    scaled = np.divide(finite, scale, dtype=np.float64)
    summary = {
        "minimum": str(least),
        "maximum": str(most),
        "mean": f"{scaled.mean() * scale:.6g}",
        "deviation": f"{scaled.std() * scale:.6g}",
    }
    scaled -= scaled.min()
    return summary, np.histogram(scaled, _BINS, (0, scaled.max() or 1))[0].tolist()
