import pytest

from nnconv.errors import ModelError, UnsupportedError
from nnconv.formats.onnx.extension import OP_RULES


@pytest.mark.parametrize(
    ("op_type", "name", "value", "words"),
    [
        ("Conv", "group", 1.5, "a whole number"),
        ("Conv", "strides", 2, "a list of whole numbers"),
        ("Pad", "pads", (0.5,), "a list of whole numbers"),
        ("Elu", "alpha", "1", "a number"),
        ("LSTM", "activations", (1,), "a list of names"),
        ("If", "then_branch", 1, "a graph"),
    ],
)
def test_wrong_types(op_type, name, value, words):
    with pytest.raises(ModelError, match=f"its attribute '{name}' must be {words}$"):
        OP_RULES[op_type].check_types({name: value})


def test_only_the_ends_of_a_slice_may_be_huge():
    OP_RULES["Slice"].check_types({"ends": (2**63 - 1,)})
    with pytest.raises(UnsupportedError, match="'axes' is too large"):
        OP_RULES["Slice"].check_types({"axes": (0, -(2**40))})


def test_every_option_has_a_type_that_can_be_checked():
    for rule in OP_RULES.values():
        for name in set(rule.options) - {"to"}:
            with pytest.raises(ModelError, match="must be"):
                rule.check_types({name: object()})
