"""--plugin swap_rb.py --passes default,swap-rb"""

import nnconv
from nnconv import ops


def swapped(build, x):
    if x.shape[1] != 3:
        raise nnconv.OptionError(f"the input has {x.shape[1]} channels, not 3")
    return build.slice(x, 1, 2, -1, -1)


@nnconv.rule(ops.Conv, ops.Activated)
def into_convolution(node, build):
    (op, attrs), (y, weight, bias) = ops.steps_of(node)[0], node.inputs
    if op is not ops.Conv or attrs["group"] != 1 or y.op is not ops.Slice or not weight.const:
        return None
    (x,) = y.producer.inputs
    if x.shape[1] != 3 or y.producer.attrs != swapped(build, x).producer.attrs:
        return None
    return build.like(node, x, weight.const.numpy()[:, ::-1], bias)


@nnconv.register_pass("swap-rb")
def swap_rb(graph, *, input=""):
    """Make a model that takes RGB take BGR, or the reverse."""
    meaning = "red and blue in each other's place"
    nnconv.redefine_input(graph, meaning, to_old=swapped, from_old=lambda x: x[:, ::-1], name=input)
    nnconv.apply_rules(graph, [into_convolution])
