"""--plugin low_rank.py --passes default,low-rank:energy=0.95"""

import numpy as np

import nnconv
from nnconv import ops


@nnconv.register_pass("low-rank")
def low_rank(graph, *, energy: float = 0.99, rank: int | None = None):
    """Factor each weight into two thin ones that keep `energy` of its squares, or have `rank`."""
    factors = set()

    @nnconv.rule(ops.Conv, ops.Dense, ops.Gemm, fused=True)
    def factor(layer, build):
        """layer(x, u @ v, b)  ->  pointwise(layer(x, v, 0), u, b)"""
        x, weight, bias = layer.inputs
        if weight.const is None or weight in factors or layer.attrs.get("group", 1) != 1:
            return None
        matrix = weight.const.numpy().reshape(weight.shape[0], -1)
        u, s, v = np.linalg.svd(matrix, full_matrices=False)
        r = rank or int(np.searchsorted(np.cumsum(s**2), energy * np.sum(s**2))) + 1
        if r * sum(matrix.shape) >= matrix.size:
            return None
        space = weight.rank - 2
        first = build.constant(v[:r].reshape(r, *weight.shape[1:]))
        second = build.constant((u[:, :r] * s[:r]).reshape(-1, r, *[1] * space))
        factors.update([first, second])  # or the rule would factor them again
        thin = build.like(layer, x, first, np.zeros(r, x.dtype))
        window = {"strides": [1] * space, "pads": [(0, 0)] * space} if space else {}
        return build.like(layer, thin, second, bias, **window)

    nnconv.apply_rules(graph, [factor])
