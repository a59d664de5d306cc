import numpy as np
import pytest

from nnconv import ModelError, ops
from tests.passes.graphs import Sketch

WINDOW = {"kernel": (2, 2), "strides": (1, 1), "dilations": (1, 1), "pads": ((0, 0), (0, 0))}
NO_PADS = ((0, 0),) * 4


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("GlobalPool", {"kind": "avg"}, r"GlobalPool's kind must be 'mean' \| 'max', not 'avg'"),
        ("Reduce", {"kind": "l2", "axes": (1,)}, "kind must be"),
        ("Reduce", {"kind": "sum", "axes": (-1,)}, "axis -1 does not exist"),
        ("Split", {"axis": 4, "sizes": (1, 2)}, "axis 4 does not exist"),
        ("Softmax", {"axis": 1.0}, "axis must be int"),
        ("LeakyRelu", {"alpha": "0.1"}, "alpha must be float"),
        ("Gelu", {"approximate": "tanh"}, "approximate must be bool"),
        ("Pad", {"pads": NO_PADS, "mode": "zeros"}, "mode must be"),
        ("MaxPool", WINDOW | {"pads": "same"}, "pads must be"),
        ("MaxPool", WINDOW | {"pads": (0, 0, 0, 0)}, "pads must be"),
        ("MaxPool", WINDOW | {"kernel": 2}, r"kernel must be tuple\[int, \.\.\.\]"),
        ("Resize", {"sizes": (8, 8), "sampling": "linear"}, "sampling must be Sampling"),
        ("Resize", {"sizes": (8, 8), "sampling": ops.Sampling("bilinear")}, "has 'bilinear'"),
        ("Cast", {"to": "single precision"}, "to must be dtype"),
    ],
)
def test_a_wrong_attribute_is_refused_when_the_op_is_built(op, attrs, message):
    build = Sketch()
    with pytest.raises(ModelError, match=message):
        getattr(build, op)(build.input(1, 3, 4, 4), **attrs)


def test_attributes_take_one_form():
    build = Sketch()
    x = build.input(1, 3, 4, 4)
    pool = build.MaxPool(x, **WINDOW | {"kernel": np.array([2, 2]), "pads": [[0, 0], [0, 0]]})
    assert repr(pool.producer.attrs) == repr(WINDOW)
    assert repr(build.LeakyRelu(x, alpha=1).producer.attrs) == "{'alpha': 1.0}"
    assert build.Cast(x, to=np.int32).dtype.name == "int32"


def test_every_op_states_the_type_of_each_attribute():
    for op in ops.CORE_OPS.values():
        assert op.defaults.keys() <= op.hints.keys(), op


def test_an_op_with_several_results_gives_them_all():
    build = Sketch()
    parts = build.Split(build.input(1, 3), axis=1, sizes=(1, 2))
    assert [part.shape for part in parts] == [(1, 1), (1, 2)]
    assert len(build.like(parts[0].producer, *build.graph.inputs)) == 2
