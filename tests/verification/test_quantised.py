"""Quantised models pass by their own measure, and broken ones do not."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import QuantFormat

import nnconv
from tests.support.onnx_models import convert, saved, weights
from tests.support.quantised import PHOTOS, dynamic, network, static

DATA = {"x": PHOTOS[:6, 0]}


def changed(path, name, change):
    built = onnx.load(path)
    tensor = next(own for own in built.graph.initializer if own.name == name)
    tensor.CopyFrom(
        numpy_helper.from_array(np.asarray(change(numpy_helper.to_array(tensor))), name)
    )
    return saved(built)


def test_a_quantised_model_matches_its_float_source():
    result = nnconv.verify(saved(network()), static(QuantFormat.QDQ), data=DATA)
    assert result.matches and result.tolerance == 0.2
    assert 1e-3 < result.outputs[0].difference.error < 0.1


def test_outputs_that_hardly_vary_make_a_weak_check():
    noise = {"x": weights(4, 8, 12, 12)}
    result = nnconv.verify(saved(network()), static(QuantFormat.QDQ), data=noise)
    assert any("the check was weak" in note for note in result.notes)


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator])
def test_the_float_model_matches_its_quantised_source(form):
    source = static(form)
    assert nnconv.verify(source, convert(source).files[0]).matches


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("w4_scale", lambda scale: scale * np.float32(0.7)),  # which leaves the cosine at 1
        ("w1_quantized", lambda weight: weight[::-1]),
        ("x_scale", lambda scale: scale / np.float32(4)),
    ],
)
def test_a_broken_one_fails(name, change):
    broken = changed(static(QuantFormat.QDQ), name, change)
    assert not nnconv.verify(saved(network()), broken, data=DATA).matches


def test_a_copy_is_held_to_the_usual_tolerance():
    source = static(QuantFormat.QDQ)
    nearly = changed(source, "w4_scale", lambda scale: scale * np.float32(0.95))
    result = nnconv.verify(source, nearly, data=DATA)
    assert not result.matches and result.tolerance == 1e-3


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator, None])
def test_inspect_counts_the_work_of_the_float_model(form):
    found = nnconv.inspect(dynamic(network()) if form is None else static(form))
    assert found.multiply_adds == nnconv.inspect(saved(network())).multiply_adds
    assert "activations" in [layer.quantised for layer in found.layers]
    assert all(target.converts for target in found.targets.values())


@pytest.mark.parametrize("target", ["ncnn", "onnx"])
def test_profile_finds_no_mismatch(target):
    found = nnconv.profile(static(QuantFormat.QDQ), target=target, rounds=7)
    assert found.layers and not any("does not match" in note for note in found.notes)
