"""Matrix products, tables and constants."""

from __future__ import annotations

from nnconv.formats.ncnn.file.layouts import memory_shape
from nnconv.formats.ncnn.lift.registry import NcnnNode, blob_rank, exact, lifts
from nnconv.formats.ncnn.lift.rules.elementwise import fused_activation
from nnconv.formats.ncnn.lift.rules.quantised import input_of, weight_of
from nnconv.formats.ncnn.lift.rules.windows import bias_of
from nnconv.ir import INT32, Value
from nnconv.ir.types import same_size
from nnconv.ops import Builder
from nnconv.sizes import is_fixed, product


@lifts("MemoryData")
def memory_data(layer: NcnnNode, build: Builder) -> Value:
    layer.read.add(21)
    exact(layer.arrays, "it holds no data")
    return build.constant(layer.weight("data", 1, *memory_shape(layer)))


@lifts("InnerProduct")
def inner_product(layer: NcnnNode, build: Builder, x: Value) -> Value:
    layer.read |= {1, 2}
    weight = weight_of(layer, build, layer(0), -1)
    width = weight.shape[1]
    if x.rank == 3 and not is_fixed(x.shape[2]):
        # Rows of another width would be flattened, but only if they made up this width.
        exact(not is_fixed(x.shape[1]) or x.shape[1] == 1 or width % x.shape[1], "its rank is free")
        layer.stays = not is_fixed(x.shape[1])
    elif x.rank > 3 or (x.rank == 3 and x.shape[2] != width):
        same_size(product(x.shape), width, "the widths of its input and its kernel")
        x = build.reshape(x, (1, product(x.shape)))
    y = build.Dense(input_of(layer, build, x), weight, bias_of(layer, layer(0)))
    return fused_activation(layer, build, y)


def _gemm_addend(layer: NcnnNode, build: Builder, y: Value, given: list[Value]) -> Value | None:
    _, m, n = y.shape
    if "C" in layer.arrays:
        shape = {0: (1, 1), 1: (-1, 1), 2: (-1, 1), 3: (layer(7), -1), 4: (1, -1)}[layer(10)]
        return build.constant(layer.weight("C", *shape))
    if layer(6) or not given:
        return None
    (c,) = given
    blob_rank(c, 1, 2)
    if c.rank == 3 or c.shape[1] == n:
        return c
    exact(is_fixed(n) and c.shape[1] in (1, m), "how it broadcasts depends on a free size")
    return build.unsqueeze(c, [2])


@lifts("Gemm", stays=True)
def gemm(layer: NcnnNode, build: Builder, *blobs: Value) -> Value:
    """alpha * (A @ B + beta * C)"""
    layer.read |= {10, 12, 20, 21, 22}
    given, m, n, k = list(blobs), layer(7), layer(8), layer(9)

    def matrix(role: str, is_transposed: int, *shape: int) -> Value:
        if role in layer.arrays:
            x = build.constant(layer.weight(role, 1, *(shape[::-1] if is_transposed else shape)))
        else:
            x = given.pop(0)
            x = build.squeeze(x, [2]) if x.rank == 4 and x.shape[2] == 1 else x
            blob_rank(x, 2)
        return build.transpose(x, (0, 2, 1)) if is_transposed else x

    layer.read |= {4, 5, 6}
    a, b = matrix("A", layer(2), m, k), matrix("B", layer(3), k, n)
    if b.const is None:
        y = build.MatMul(a, b)
    else:
        rows = build.transpose(build.squeeze(b, [0]), (1, 0))
        y = build.Dense(a, rows, build.full(rows.shape[:1], 0))
    alpha, beta = layer.number(0, 1.0), layer.number(1, 1.0)
    if (c := _gemm_addend(layer, build, y, given)) is not None:
        y = build.Add(y, c if beta == 1 else build.Mul(c, beta))
    y = y if alpha == 1 else build.Mul(y, alpha)
    y = build.transpose(y, (0, 2, 1)) if layer(14) else y
    return build.unsqueeze(y, [2]) if layer(11) else y


@lifts("MatMul")
def matmul(layer: NcnnNode, build: Builder, a: Value, b: Value) -> Value:
    exact(a.rank > 2 and b.rank > 2, "one of its inputs is a vector")
    layer.stays = bool(layer(0)) or a.rank != b.rank
    b = build.move_axis(b, -1, -2) if layer(0) else b
    rank = max(a.rank, b.rank)
    return build.MatMul(*[build.unsqueeze(x, range(rank - x.rank)) for x in (a, b)])


@lifts("Embed", stays=True)
def embed(layer: NcnnNode, build: Builder, ids: Value) -> Value:
    blob_rank(ids, 1)
    exact(ids.dtype == INT32, "it reads the bits of floats as ids")
    layer.read |= {2, 3}
    clamped = build.Min(build.Max(ids, 0), layer(1) - 1)
    y = build.Gather(layer.weight("weight", layer(1), layer(0)), clamped)
    return build.Add(y, layer.weight("bias")) if "bias" in layer.arrays else y
