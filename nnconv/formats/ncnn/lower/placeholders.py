"""Lets a decoder start from an empty cache, although ncnn has no empty blobs.

ncnn runs the producer of a blob that it was not given, or was given empty. So the producer of a
past is no Input layer, but a MemoryData with one entry of zeros: its placeholder. That entry is
cropped off the present again. On later steps the Crop keeps everything, and so copies nothing.

Shapes must tell a placeholder from a real past of one entry, so the first is one too wide.
"""

from __future__ import annotations

from nnconv import ops
from nnconv.formats.backend.frames import framed, place
from nnconv.formats.ncnn.file.vocabulary import AXIS_LETTERS, placeholder_params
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
        self._axes = growing_pasts(core)
        self._blobs: dict[Value, Value] = {}
        self._declared: dict[Value, Shape] = {}
        self._lengths = {str(length): 0 for length in past_lengths(core)}
        self._is_kept = core.info.source_format == "ncnn"
        if self._is_kept or not all(_is_only_appended_to(*past) for past in self._axes.items()):
            self._axes = {}

    def __contains__(self, value: Value) -> bool:
        return value in self._axes

    def add_input(self, past: Value, port: Port, shape: Shape) -> None:
        net, length = self._net, past.shape[self._axes[past]]
        axis = shape.index(length)
        held = ops.replaced(shape, axis, length + _SPARE)
        placeholder = ops.replaced(shape, axis, 1)
        free_axes = [axis]
        if is_first := not self._blobs:
            wide = len(shape) - (2 if axis == len(shape) - 1 else 1)
            held = ops.replaced(held, wide, shape[wide] + _SPARE)
            placeholder = ops.replaced(placeholder, wide, shape[wide] + 1)
            free_axes.append(wide)
        blob = net.graph.add_input(port, Type(FLOAT32, held), net.origins)
        net.graph.info.placeholders[port.source_name] = placeholder_params(placeholder, free_axes)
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
        for layer in graph if self._lengths and not self._is_kept else ():
            sizes = {size for blob in layer.outputs for size in blob.type.shape or ()}
            if any(evaluate(size, self._lengths) == 0 for size in sizes if not is_fixed(size)):
                graph.info.note(
                    f"ncnn cannot run this model from an empty cache, as {layer.name!r} would be "
                    "empty: start with a past of at least one entry"
                )
                break
        for blob, shape in self._declared.items():
            blob.type = Type(FLOAT32, shape)

    def appended(self, concat: Node) -> Value:
        net, (past, *parts), axis = self._net, concat.inputs, concat.attrs["axis"]
        frame = net.frame(past, alone=[axis])
        shape, at = framed(concat.output.shape, frame), place(axis, frame)
        own = ops.replaced(shape, at, past.shape[axis] + _SPARE)
        blobs = [net.reshape(self._blobs[past], own)]
        blobs += [net.blob(part, framed(part.shape, frame)) for part in parts]
        length = shape[at] + _SPARE
        joined = net.layer("Concat", blobs, ops.replaced(shape, at, length), {0: at})
        return crop_blob(net, joined, {at: (_SPARE, length, 1)})

    def _hold(self, size: Size, expression: str, *blobs: Value) -> Value:
        """A small blob of that width. A layer that read the sizes of a past would repack it."""
        inputs = [self._net.data([[[0]]]), *blobs]
        holder = self._net.layer(
            "Interp", inputs, (1, 1, size), {0: _NEAREST, 9: f"{expression},1"}
        )
        self._net.hold_sizes(holder)
        return holder


def _is_only_appended_to(past: Value, axis: int) -> bool:
    others = past.shape[:axis] + past.shape[axis + 1 :]
    return (
        past.dtype.kind == "f"
        and past.rank > 2
        and is_static(others)
        and not is_fixed(past.shape[axis])
        and all(
            user.op is ops.Concat and position == 0 and user.attrs["axis"] == axis
            for user, position in past.uses
        )
    )
