import numpy as np
import pytest

import nnconv
from nnconv.verification.reference import READING
from tests.support.handmade_h5 import write_classifier
from tests.support.onnx_models import model, weights


def said(result):
    return " ".join(result.notes)


@pytest.mark.parametrize("suffix", [".param", ".onnx", ".nn"])
@pytest.mark.parametrize("fp16", [False, True])
def test_a_right_conversion_matches(check, tmp_path, suffix, fp16):
    result = check(write_classifier(tmp_path / "m.h5"), suffix=suffix, fp16=fp16)
    assert result.matches is True
    assert result.reference == READING
    if suffix == ".param":
        assert result.tolerance == (5e-2 if fp16 else 1e-3)


def test_keras_is_the_reference_if_it_can_be(check, tmp_path):
    result = check(write_classifier(tmp_path / "m.h5"), framework=True)
    assert result.matches
    assert result.reference == "Keras (tf_keras)"


def test_inputs_move_to_where_the_source_is_finite(check):
    result = check(model("(float[1,40] x) => (y) { y = Log(x) }"))
    assert result.matches
    assert np.isfinite(result.outputs[0].expected).all()
    assert "weak" not in said(result)


def test_outputs_that_ignore_the_input_are_a_weak_check(check):
    result = check(model("(float[1,4] x) => (y) { y = Sub(x, x) }"), suffix=".onnx")
    assert result.matches
    assert "hardly depend on the input" in said(result)


def test_only_random_outputs_are_excused(check):
    text = "(float[1,9] x) => (y, z) { y = RandomNormalLike(x) z = %s(x) }"
    result = check(model(text % "Relu"), suffix=".onnx")
    assert result.matches
    assert "random outputs" in said(result)
    assert not check(model(text % "Relu"), model(text % "Abs"), ".onnx").matches


def test_a_step_may_tip_but_not_be_wrong(check):
    text = "(float[1,64] x) => (y) { h = MatMul(x, w) y = %s(h) }"
    floor, ceil = (model(text % op, w=weights(64, 8000) / 4) for op in ("Floor", "Ceil"))
    result = check(floor, fp16=True, protect="none")
    assert result.matches
    assert result.outputs[0].ties
    assert not check(floor, ceil, fp16=True).matches


def test_the_far_tail_of_sigmoid_is_no_mismatch(check):
    text = "(float[1,64] x) => (y) { s = Add(x, b) y = Sigmoid(s) }"
    assert check(model(text, b=np.float32([-14]))).matches


def test_sequences_of_unequal_tensors(check):
    text = "(float[2] a, float[3] b) => (seq(float[N]) y) { y = SequenceConstruct(%s) }"
    assert check(model(text % "a, b"), suffix=".onnx").matches
    assert not check(model(text % "a, b"), model(text % "b, a"), ".onnx").matches


def test_data_of_the_wrong_shape_is_named(check, tmp_path):
    with pytest.raises(nnconv.OptionError, match=r"'image' is .*6, 8, 3.*\[3, 6, 8\]"):
        check(write_classifier(tmp_path / "m.h5"), data={"image": np.ones((3, 6, 8))})
