"""The releases of ncnn, and which layers need a newer one than the oldest."""

from __future__ import annotations

import re
from collections.abc import Iterator

from nnconv import ops
from nnconv.errors import UnsupportedError
from nnconv.formats.ncnn.file.layouts import FIRST_BLOCK_TERM
from nnconv.formats.ncnn.file.param import closes_early
from nnconv.formats.ncnn.file.vocabulary import EXPRESSION_IDS, NO_BATCH_AXIS
from nnconv.formats.ncnn.file.weights import is_bfloat16
from nnconv.ir import Graph, Node, Op

RELEASES = (20250503, 20250916, 20260113, 20260526, 20261020)
BLOCKS_RELEASE = 20261020
_NEW_LAYERS = {"Flip": 20250916, "RotaryEmbed": 20260113, "SDPA": 20260113, "Shrink": 20260113}
_NEW_OPS = {ops.Attention: "SDPA", ops.RotaryEmbedding: "RotaryEmbed"}
_FIRST_NEW_CODES = {"BinaryOp": 12, "UnaryOp": 20}
_ONCE_WITHOUT_DEPTH = """AbsVal BNLL CumulativeSum Dequantize Dropout Erf Exp GLU InstanceNorm
LayerNorm Log MVN Normalize Power PReLU Quantize Requantize RMSNorm Scale ShuffleChannel
Softplus StatisticsPooling Threshold"""
_WITHOUT_DEPTH = frozenset(_ONCE_WITHOUT_DEPTH.split())


def offers(graph: Graph, op: Op) -> bool:
    """Older releases run these ops by their expansions."""
    assert graph.target is not None
    return op not in _NEW_OPS or graph.target.allows(_NEW_LAYERS[_NEW_OPS[op]])


def may_need(graph: Graph, layer: str) -> bool:
    """Whether a newer layer may be used where nothing older will do."""
    assert graph.target is not None
    return graph.target.release is None or graph.target.allows(_NEW_LAYERS[layer])


def note_release(graph: Graph, layer: Node) -> None:
    """Say what a layer needs, or refuse it if the user asked for an older release."""
    asked = graph.target.release if graph.target else None
    for release, feature in _needs(layer):
        if asked is not None and asked < release:
            raise UnsupportedError(
                f"it needs ncnn {release} or later, for {feature}, but --ncnn-release is {asked}"
            )
        graph.info.note(f"the model needs ncnn {release} or later, for {feature}")


def _needs(layer: Node) -> Iterator[tuple[int, str]]:
    kind, params = layer.op.name, layer.attrs["params"]
    shapes = [value.type.shape or () for value in layer.inputs] or [()]

    def number(key: int, default: int = 0) -> int:
        return params[key] if type(params.get(key)) is int else default

    if kind in _NEW_LAYERS:
        yield _NEW_LAYERS[kind], f"the layer {kind}"
    if kind in _FIRST_NEW_CODES and number(0) >= _FIRST_NEW_CODES[kind]:
        yield 20260526, f"operation {number(0)} of {kind}"
    if kind in _WITHOUT_DEPTH and len(shapes[0]) == 4:
        yield 20260526, f"{kind} on a blob of four axes"
    if kind == "Tile" and _repeats_depth_only(params.get(2), len(shapes[0]), number(0)):
        yield 20260113, "a Tile that repeats the depth but not the channels"
    if kind == "MultiHeadAttention" and number(7):
        yield 20260113, "the cache of MultiHeadAttention"
    elif kind == "MultiHeadAttention" and number(5) and number(1) > 1 and shapes[-1][:-2] == (1,):
        yield 20261020, "an attention mask of one channel"
    if kind in ("Gemm", "MultiHeadAttention") and number(18) >= FIRST_BLOCK_TERM:
        yield BLOCKS_RELEASE, "weights that are quantised in blocks"
    if any(map(is_bfloat16, layer.attrs.get("weights", ()))):
        yield 20261020, "bfloat16 weights"
    texts = [text for text in params.values() if isinstance(text, str)]
    reads_batch = kind in EXPRESSION_IDS and any(re.search(r"\dn\b", text) for text in texts)
    batch_axes = {number(key, NO_BATCH_AXIS) for key in (12, 13)}
    if reads_batch or (kind == "Reshape" and batch_axes != {NO_BATCH_AXIS}):
        yield 20261020, "a batch axis"
    for text in filter(closes_early, texts):
        yield 20260113, f"the parameter {text!r}, which older releases read past"


def _repeats_depth_only(counts: object, rank: int, axis: int) -> bool:
    if not isinstance(counts, list) or not counts:
        return (rank, axis) == (4, 1)
    channels, depth = [1, 1, 1, *counts][-4:-2]
    return max(rank, len(counts)) == 4 and channels == 1 != depth
