"""The arrays that each of ncnn's own layers reads from the .bin, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import NamedTuple

from nnconv.errors import ModelError
from nnconv.formats.ncnn.file.vocabulary import PLACEHOLDER, RANK_IDS, UNSET, Param, size_ids

_WITHOUT_WEIGHTS = """
AbsVal ArgMax BinaryOp BNLL Cast CELU Clip Concat CopyTo Crop CumulativeSum DeepCopy
DetectionOutput Diag Dropout Einsum Eltwise ELU Erf Exp ExpandDims Flatten Flip Fold GELU GLU
GridSample HardSigmoid HardSwish Interp InverseSpectrogram Log LRN MatMul Mish MVN Noop
Packing Permute PixelShuffle Pooling Pooling1D Pooling3D Power PriorBox Proposal PSROIPooling
Reduction ReLU Reorg Reshape ROIAlign ROIPooling RotaryEmbed SDPA SELU Shrink ShuffleChannel
Sigmoid Slice Softmax Softplus Spectrogram Split SPP Squeeze StatisticsPooling Swish TanH Threshold
Tile UnaryOp Unfold YoloDetectionOutput Yolov3DetectionOutput
"""
_BASES, _SUFFIXES = ("Convolution", "Deconvolution"), {"1D": 1, "": 2, "3D": 3}
CONVOLUTIONS = {
    f"{base}{grouped}{suffix}": rank
    for base in _BASES
    for grouped in ("", "DepthWise")
    for suffix, rank in _SUFFIXES.items()
}
GROUPED = {f"{base}DepthWise{suffix}" for base in _BASES for suffix in _SUFFIXES}
DECONVOLUTIONS = {f"Deconvolution{g}{suffix}" for g in ("", "DepthWise") for suffix in _SUFFIXES}
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
QUANTISATION_IDS = dict.fromkeys(["Convolution", "ConvolutionDepthWise", "InnerProduct", *GATES], 8)
QUANTISATION_IDS |= dict.fromkeys(["Embed", "Gemm", "MultiHeadAttention", "SDPA"], 18)
FIRST_BLOCK_TERM = 400


class Slot(NamedTuple):
    role: str
    size: int
    tagged: bool = False
    packed: bool = False
    """Whether it is bare bytes. Other arrays without a tag are float32."""


class Counts:
    """Reads a layer's whole-number parameters."""

    def __init__(self, kind: str, params: Mapping[int, Param]) -> None:
        self.kind, self.params = kind, params

    def __call__(self, key: int, default: int = 0) -> int:
        number = self.params.get(key, default)
        if not isinstance(number, int):
            raise ModelError(f"its parameter {key} is {number!r}, not a whole number")
        return number


Slots = Iterator[Slot]


def _vectors(size: int, *roles: str) -> Slots:
    return (Slot(role, size) for role in roles)


def _convolution(p: Counts) -> Slots:
    computed = 28 if p.kind in DECONVOLUTIONS else 19
    if CONVOLUTIONS.get(p.kind, 3) < 3 and p(computed):
        return
    yield Slot("weight", p(6), True)
    if p(5):
        yield Slot("bias", p(0))
    term = p(8) if p.kind in QUANTISATION_IDS else 0
    scales = {1: p(7, 1), 101: p(7, 1), 2: 1, 102: 1}.get(term) if p.kind in GROUPED else p(0)
    if term and scales is not None:
        yield from (Slot("weight_scales", scales), Slot("input_scale", 1))
    if term > 100:
        yield Slot("output_scale", 1)


def _inner_product(p: Counts) -> Slots:
    yield Slot("weight", p(2), True)
    if p(1):
        yield Slot("bias", p(0))
    if p(8):
        yield from (Slot("weight_scales", p(0)), Slot("input_scale", 1))


def _embed(p: Counts) -> Slots:
    yield Slot("weight", p(3), True)
    if p(2):
        yield Slot("bias", p(0))
    if p(18):
        yield Slot("weight_scale", 1)


def _recurrent(p: Counts) -> Slots:
    directions, gates = 2 if p(2) == 2 else 1, GATES[p.kind]
    hidden = p(3, p(0)) if p.kind == "LSTM" else p(0)
    rows = directions * gates * hidden
    yield Slot("weight", p(1) // rows * rows, True)
    yield Slot("bias", directions * hidden * (4 if gates > 1 else 1), True)
    yield Slot("recurrence", rows * p(0), True)
    if hidden != p(0):
        yield Slot("projection", directions * hidden * p(0), True)
    if p(8):
        yield from _vectors(rows, "weight_scales", "recurrence_scales")


def _blocks(term: int, rows: int, width: int) -> tuple[int, int]:
    """The bytes and the scales of a matrix that is quantised in blocks."""
    if term // 100 not in (4, 6, 8) or term % 100 not in (0, 1, 2, 10, 11, 12):
        raise ModelError(f"ncnn has no quantisation {term}")
    return rows * -(-width * (term // 100) // 8), rows * -(-width // (32 << term % 10))


def _gemm(p: Counts) -> Slots:
    m, n, k, term = p(7), p(8), p(9), p(18)
    in_blocks = term >= FIRST_BLOCK_TERM
    if in_blocks and (p(2), p(3), p(4), p(5)) != (0, 1, 0, 1):
        raise ModelError("ncnn quantises in blocks only a constant, transposed B")
    size, scales = _blocks(term, n, k) if in_blocks else (n * k, 1)
    if p(4) == 1:
        yield Slot("A", m * k, True)
    if p(5) == 1:
        yield Slot("B", size, not in_blocks, in_blocks)
    if p(6) == 1 and p(10) != -1:
        yield Slot("C", {0: 1, 1: m, 2: m, 3: m * n, 4: n}.get(p(10), 0), True)
    if term and p(4) == 1:
        yield Slot("A_scales", m)
    if term and p(5) == 1:
        yield Slot("B_scales", scales)
    if in_blocks and term % 100 >= 10:
        yield Slot("input_scales", k)


def _attention(p: Counts) -> Slots:
    embed, width, term = p(0), p(2) // p(0), p(18)
    shapes = {"q": (embed, width), "k": (embed, p(3, embed)), "v": (embed, p(4, embed))}
    shapes["out"] = (width, embed)
    in_blocks = term >= FIRST_BLOCK_TERM
    sizes = {
        name: _blocks(term, *shape) if in_blocks else (prod(shape), 1 if name == "out" else embed)
        for name, shape in shapes.items()
    }
    for name, (rows, _) in shapes.items():
        yield Slot(f"{name}_weight", sizes[name][0], not in_blocks, in_blocks)
        yield Slot(f"{name}_bias", rows)
    if term:
        yield from (Slot(f"{name}_scales", sizes[name][1]) for name in shapes)
    if in_blocks and term % 100 >= 10:
        yield from (Slot(f"{name}_input_scales", shape[1]) for name, shape in shapes.items())


def memory_shape(p: Counts) -> tuple[int, ...]:
    rank = next((rank for rank, key in RANK_IDS.items() if p(key)), 0)
    return tuple(map(p, size_ids(rank))) if rank else ()


def _memory(p: Counts) -> Slots:
    if p(21, 1) not in (0, 1):
        raise ModelError(f"ncnn has no load type {p(21)}")
    if shape := memory_shape(p):
        yield Slot("data", prod(shape) if min(shape) > 0 else 0, p(21, 1) == 0)


def _optional(size: int, role: str) -> Slots:
    return _affine(size, size != 0, role)


def _affine(size: int, is_present: object, *roles: str) -> Slots:
    return _vectors(size, *(roles if is_present else ()))


def _scale(p: Counts) -> Slots:
    roles = ("scale", "bias") if p(1) else ("scale",)
    return _affine(p(0), p(0) != UNSET, *roles)


LAYOUTS: dict[str, Callable[[Counts], Slots]] = {
    **dict.fromkeys(_WITHOUT_WEIGHTS.split(), lambda p: iter(())),
    **dict.fromkeys([*CONVOLUTIONS, "DeformableConv2D"], _convolution),
    **dict.fromkeys(GATES, _recurrent),
    "BatchNorm": lambda p: _vectors(p(0), "gamma", "mean", "variance", "beta"),
    "Bias": lambda p: _vectors(p(0), "bias"),
    "Dequantize": lambda p: iter([Slot("scales", p(0, 1)), *_optional(p(1), "bias")]),
    "Embed": _embed,
    "Gemm": _gemm,
    "GroupNorm": lambda p: _affine(p(1), p(3, 1), "gamma", "beta"),
    "InnerProduct": _inner_product,
    "Input": lambda p: _memory(p) if p(PLACEHOLDER) else iter(()),
    "InstanceNorm": lambda p: _affine(p(0), p(2, 1), "gamma", "beta"),
    "LayerNorm": lambda p: _affine(p(0), p(2, 1), "gamma", "beta"),
    "MemoryData": _memory,
    "MultiHeadAttention": _attention,
    "Normalize": lambda p: _vectors(p(3), "scale"),
    "Padding": lambda p: _optional(p(6), "values"),
    "PReLU": lambda p: _vectors(p(0), "slopes"),
    "Quantize": lambda p: _vectors(p(0, 1), "scales"),
    "Requantize": lambda p: iter(
        [Slot("input_scales", p(0, 1)), Slot("output_scales", p(1, 1)), *_optional(p(2), "bias")]
    ),
    "RMSNorm": lambda p: _affine(p(0), p(2, 1), "gamma"),
    "Scale": _scale,
}


def slots_of(kind: str, params: Mapping[int, Param]) -> list[Slot] | None:
    """None for a custom layer."""
    if kind not in LAYOUTS:
        return None
    try:
        slots = list(LAYOUTS[kind](Counts(kind, params)))
    except ZeroDivisionError:
        raise ModelError("it has no outputs") from None
    for slot in slots:
        if slot.size < 1:
            raise ModelError(f"its parameters give its {slot.role} {slot.size} elements")
    return slots
