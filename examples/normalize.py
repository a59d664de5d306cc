"""--plugin normalize.py --passes default,normalize:mean=123.7/116.3/103.5:scale=0.017"""

import numpy as np

import nnconv
from nnconv import ops


@nnconv.rule(ops.Conv, ops.Activated)
def into_convolution(node, build):
    (op, attrs), (y, weight, bias) = ops.steps_of(node)[0], node.inputs
    if op is not ops.Conv or attrs["group"] != 1 or y.op not in (ops.Mul, ops.Sub):
        return None
    x, k = y.producer.inputs
    if None in (k.const, weight.const, bias.const) or x.type != y.type:
        return None
    if k.shape != (1, *k.shape[1:2], 1, 1) or x.rank != 4:
        return None
    product = weight.const.numpy() * k.const.numpy()
    if y.op is ops.Mul:
        return build.like(node, x, product, bias)
    if attrs["pads"] != ((0, 0), (0, 0)):
        return None  # the padding stands for the mean, and would come to stand for black
    return build.like(node, x, weight, bias.const.numpy() - product.sum(axis=(1, 2, 3)))


@nnconv.register_pass("normalize")
def normalize(graph, *, mean=(0.0,), scale=(1.0,), input=""):
    """Build (x - mean) * scale into the model, with one number or one for each channel."""
    m, s = (np.float32(numbers).reshape(1, -1, 1, 1) for numbers in (mean, scale))
    nnconv.redefine_input(
        graph,
        "pixels that are not normalised",
        to_old=lambda build, x: build.Mul(build.Sub(x, m) if m.any() else x, s),
        from_old=lambda x: x / s + m,
        name=input,
    )
    nnconv.apply_rules(graph, [into_convolution])
