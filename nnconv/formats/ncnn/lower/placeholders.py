"""Lets a decoder start from an empty cache, although ncnn has no empty blobs.

ncnn runs the producer of a blob that it was not given, or was given empty. So the producer of a
past is no Input layer, but a MemoryData with one entry of zeros: its placeholder. That entry is
cropped off the present again. On later steps the Crop keeps everything, and so copies nothing.

Shapes must tell a placeholder from a real past of one entry, so the first is one too wide.
"""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.ncnn.file.vocabulary import AXIS_LETTERS, PLACEHOLDER, placeholder_params
from nnconv.formats.ncnn.lower.net import Net
from nnconv.formats.ncnn.lower.pasts import growing_pasts, past_lengths
from nnconv.formats.ncnn.lower.rules.movement import crop_blob
from nnconv.ir import FLOAT32, Graph, Node, Port, Shape, Size, Type, Value
from nnconv.sizes import evaluate, free, is_fixed, is_static

_NEAREST = 1
_SPARE = free("\0one more than the spare entries") - 1
"""1 on the first step, and 0 on later ones."""


class Placeholders:
    def __init__(self, net: Net, core: Graph) -> None:
        self._net = net
        self._lengths = {} if _has_placeholders(core) else {str(n): 0 for n in past_lengths(core)}
        self._axes = growing_pasts(core) if self._lengths else {}
        self._blobs: dict[Value, Value] = {}
        self._declared: dict[Value, Shape] = {}
        if not all(
            _suits(*past) and self._is_only_appended_to(*past) for past in self._axes.items()
        ):
            self._axes = {}

    def __contains__(self, value: Value) -> bool:
        """Whether it is a past or a window on one, whose blob has the spare entry."""
        return value in self._axes

    def _is_only_appended_to(self, past: Value, axis: int) -> bool:
        def allows(user: Node, position: int) -> bool:
            if user.refusal:
                return False
            if user.op is ops.Concat:
                return position == 0 and user.attrs["axis"] == axis
            if user.op is ops.Slice:
                spans: list[ops.Span] = [(0, size, 1) for size in past.shape]
                start, *_ = user.attrs["spans"][axis]
                spans[axis] = (start, past.shape[axis], 1)
                if user.attrs["spans"] != tuple(spans) or evaluate(start, self._lengths) != 0:
                    return False
            elif user.op not in (ops.Identity, ops.Cast) or user.output.dtype.kind != "f":
                return False
            return self._is_only_appended_to(user.output, axis)

        return all(allows(*use) for use in past.uses)

    def add_input(self, past: Value, port: Port, shape: Shape) -> None:
        net, length = self._net, past.shape[self._axes[past]]
        axis = shape.index(length)
        held = ops.replaced(shape, axis, length + _SPARE)
        placeholder = ops.replaced(shape, axis, 1)
        enlarged = [axis]
        if is_first := not self._blobs:
            wide = len(shape) - (2 if axis == len(shape) - 1 else 1)
            held = ops.replaced(held, wide, shape[wide] + _SPARE)
            placeholder = ops.replaced(placeholder, wide, shape[wide] + 1)
            enlarged.append(wide)
        blob = net.graph.add_input(port, Type(FLOAT32, held), net.origins)
        net.graph.info.placeholders[port.source_name] = placeholder_params(placeholder, enlarged)
        letters = AXIS_LETTERS[len(shape)]
        if is_first:
            self._spare = self._hold(_SPARE + 1, f"-(1{letters[wide]},{shape[wide] - 1})", blob)
        if not net.holds(length + 1):
            self._hold(length + 1, f"-(+(1{letters[axis]},2),2w)", blob, self._spare)
        self._blobs[past] = crop_blob(net, blob, {wide: (0, shape[wide], 1)}) if is_first else blob
        self._declared[blob] = shape

    def finish(self) -> None:
        """Say if the first step still needs an empty blob, and give each past its usual type."""
        graph = self._net.graph
        for layer in graph if self._lengths else ():
            sizes = {size for blob in layer.outputs for size in blob.type.shape or ()}
            if any(evaluate(size, self._lengths) == 0 for size in sizes if not is_fixed(size)):
                graph.info.note(
                    f"ncnn cannot run this model from an empty cache, as {layer.name!r} would be "
                    "empty: start with a past of at least one entry"
                )
                break
        for blob, shape in self._declared.items():
            blob.type = Type(FLOAT32, shape)

    def lower(self, node: Node) -> None:
        """For a node that reads a past or a window on one."""
        net, (past, *parts), result = self._net, node.inputs, node.output
        net.lowering, axis, blob = node, self._axes[past], self._blobs[past]
        at = blob.shape.index(past.shape[axis] + _SPARE)
        if node.op is ops.Concat:
            shapes = [ops.replaced(blob.shape, at, part.shape[axis]) for part in parts]
            length = result.shape[axis] + _SPARE
            blobs = [blob, *map(net.blob, parts, shapes)]
            joined = net.layer("Concat", blobs, ops.replaced(blob.shape, at, length), {0: at})
            net.bind(result, crop_blob(net, joined, {at: (_SPARE, length, 1)}))
            return
        if node.op is ops.Slice:
            blob = crop_blob(net, blob, {at: (node.attrs["spans"][axis][0], blob.shape[at], 1)})
            blob.type = Type(FLOAT32, ops.replaced(blob.shape, at, result.shape[axis] + _SPARE))
        self._axes[result], self._blobs[result] = axis, blob

    def _hold(self, size: Size, expression: str, *blobs: Value) -> Value:
        """A small blob of that width. A layer that read the sizes of a past would repack it."""
        inputs = [self._net.data([[[0]]]), *blobs]
        holder = self._net.layer(
            "Interp", inputs, (1, 1, size), {0: _NEAREST, 9: f"{expression},1"}
        )
        self._net.hold_sizes(holder)
        return holder


def _has_placeholders(core: Graph) -> bool:
    """Whether the source is a .param that nnconv has given them already."""
    inputs = core.info.detail.values() if core.info.source_format == "ncnn" else ()
    return any(PLACEHOLDER in params for params in inputs)


def _suits(past: Value, axis: int) -> bool:
    others = past.shape[:axis] + past.shape[axis + 1 :]
    is_growing = is_static(others) and not is_fixed(past.shape[axis])
    return is_growing and past.dtype.kind == "f" and past.rank > 2
