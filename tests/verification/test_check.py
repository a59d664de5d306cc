from pathlib import Path

import numpy as np
import onnx
import pytest

import nnconv
from nnconv.verification.check import Verifier
from nnconv.verification.reference import READING, Reference
from nnconv.verification.runtime import Runner
from tests.support.handmade_h5 import layer, write_classifier, write_sequential
from tests.support.onnx_models import model, weights


@pytest.fixture(scope="module")
def runners():
    with Runner() as own, Runner() as other:
        yield own, other


@pytest.fixture
def check(runners, tmp_path):
    """Verifies the conversion of `converted`, or else of the source, against the source."""

    def file_of(built, name):
        if isinstance(built, Path):
            return built
        onnx.save(built, tmp_path / name)
        return tmp_path / name

    def check(source, converted=None, suffix=".param", data=None, framework=False, **options):
        source, target = file_of(source, "source.onnx"), tmp_path / f"out{suffix}"
        nnconv.convert(file_of(converted or source, "other.onnx"), target, **options)
        reference = Reference(nnconv.load(source), runners[0], tmp_path, framework)
        return Verifier(reference, runners[1], data, 0).verify(target, None, False)

    return check


def said(result):
    return " ".join(result.notes)


@pytest.mark.parametrize("suffix", [".param", ".onnx", ".nn"])
@pytest.mark.parametrize("fp16", [False, True])
def test_a_right_conversion_matches(check, tmp_path, suffix, fp16):
    result = check(write_classifier(tmp_path / "m.h5"), suffix=suffix, fp16=fp16)
    assert result.matches is True
    assert result.reference == READING
    if suffix == ".param":
        assert result.tolerance == (3e-2 if fp16 else 1e-3)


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
    result = check(floor, fp16=True)
    assert result.matches
    assert result.outputs[0].ties
    assert not check(floor, ceil, fp16=True).matches


def test_a_silent_detector_is_compared_by_its_logits(check):
    text = "(float[1,8] x) => (y) { h = MatMul(x, w) s = Add(h, b) y = Sigmoid(s) }"
    right, wrong = (model(text, w=weights(8, 64) / 4, b=np.float32([b])) for b in (-10, -11))
    result = check(right, fp16=True)
    assert result.matches
    assert "logits" in said(result)
    assert not check(right, wrong, fp16=True).matches


def test_the_far_tail_of_sigmoid_is_no_mismatch(check):
    text = "(float[1,64] x) => (y) { s = Add(x, b) y = Sigmoid(s) }"
    assert check(model(text, b=np.float32([-14]))).matches


def test_sequences_of_unequal_tensors(check):
    text = "(float[2] a, float[3] b) => (seq(float[N]) y) { y = SequenceConstruct(%s) }"
    assert check(model(text % "a, b"), suffix=".onnx").matches
    assert not check(model(text % "a, b"), model(text % "b, a"), ".onnx").matches


def test_layers_beyond_float16_are_named_and_can_be_kept(check, tmp_path):
    big = layer("Dense", "big", {"kernel": np.full((4, 2), 6e4)}, units=2, use_bias=False)
    source = write_sequential(tmp_path / "m.h5", [4], [big])
    result = check(source, data={"image": np.ones(4)}, keep_fp32=["big"])
    assert result.matches
    assert result.beyond_half == [("big", 24e4)]
    assert " 31=" in (tmp_path / "out.param").read_text().splitlines()[-1]
    with pytest.raises(nnconv.OptionError, match="Did you mean 'big'"):
        check(source, keep_fp32=["bigg"])


def test_data_of_the_wrong_shape_is_named(check, tmp_path):
    with pytest.raises(nnconv.OptionError, match=r"'image' is .*6, 8, 3.*\[3, 6, 8\]"):
        check(write_classifier(tmp_path / "m.h5"), data={"image": np.ones((3, 6, 8))})
