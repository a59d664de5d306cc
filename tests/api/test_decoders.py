import json

import numpy as np
import pytest

import nnconv
from tests.support import onnx_models
from tests.support.decoders import HEAD, OTHER, USUAL, decoder
from tests.support.runtimes import run_converted

APPEND = """(float[1,2,S,4] k, float[1,2,P,4] {past}) => ({present}) {{
    {present} = Concat<axis = 2>({past}, k)
}}"""


def first_step(heads, counts_itself=False):
    empty = np.zeros((1, heads, 0, HEAD), np.float32)
    rows = [[3, 7, 1]] if counts_itself else [[3, 7, 1], [1, 1, 1], [0, 1, 2]]
    return [*(np.array([row]) for row in rows), empty, empty]


@pytest.mark.parametrize("names", [USUAL, OTHER])
@pytest.mark.parametrize(
    ("target", "passes", "axis"),
    [(".param", "default", 1), (".onnx", "default", 2), (".onnx", "none", 2)],
)
def test_the_report_says_how_to_generate(names, target, passes, axis):
    ids, mask, positions, past, present = names
    report = json.loads(onnx_models.convert(decoder(names), target, passes=passes).to_json())
    assert report["states"] == {present.format(x): past.format(x) for x in ("key", "value")}
    assert [port["grows"] for port in report["inputs"]] == [None, None, None, axis, axis]
    roles = {"tokens": ids, "logits": "logits", "mask": mask, "positions": [positions]}
    assert report["decoder"] == roles


def test_the_report_has_the_converted_names():
    report = onnx_models.convert(decoder(), blob_names="pnnx")
    assert report.states == {"out1": "in3", "out2": "in4"}
    assert report.decoder == ("in0", "out0", "in1", ("in2",))


def test_a_concat_alone_is_no_cache():
    assert not onnx_models.convert(onnx_models.model(APPEND.format(past="a", present="b"))).states


def test_a_past_of_fixed_length_cannot_take_a_longer_present():
    model = onnx_models.model(APPEND.format(past="past_key", present="present_key"))
    shapes = {"past_key": [1, 2, 5, 4], "k": [1, 2, 1, 4]}
    assert not onnx_models.convert(model, input_shapes=shapes).states


@pytest.mark.parametrize("length", [0, 1, 3])
def test_a_past_of_any_length_is_appended_to(length):
    model = onnx_models.model(APPEND.format(past="past_key", present="present_key"))
    onnx_models.check(model, sizes={"P": length, "S": 2})


@pytest.mark.parametrize("heads", [1, 4])
@pytest.mark.parametrize("counts_itself", [False, True])
@pytest.mark.parametrize("passes", ["default", "none"])
def test_the_first_step_runs_in_ncnn(heads, counts_itself, passes):
    model = decoder(heads=heads, counts_itself=counts_itself)
    report = onnx_models.check(model, feeds=first_step(heads, counts_itself), passes=passes)
    assert not any("empty" in note for note in report.notes)


@pytest.mark.parametrize("length", [0, 1, 3, 7])
def test_a_past_may_be_cut_to_a_window(length):
    model = onnx_models.model(
        """(float[1,4,S,4] k, float[1,4,P,4] past) => (present) {
            window = Slice(past, start, end, axis)
            present = Concat<axis = 2>(window, k)
        }""",
        start=onnx_models.ints(-3),
        end=onnx_models.ints(2**62),
        axis=onnx_models.ints(2),
    )
    assert onnx_models.check(model, sizes={"P": length, "S": 2}).states == {"present": "past"}


def test_the_mask_may_start_with_an_empty_block():
    model = decoder(counts_itself=True, has_zeros=True)
    onnx_models.check(model, feeds=first_step(4, True))
    onnx_models.check(model, sizes={"P": 2, "S": 3})


def test_a_past_that_ncnn_cannot_leave_empty_is_noted():
    model = onnx_models.model(
        """(float[1,2,S,4] k, float[1,2,P,4] past) => (present) {
            faded = Tanh(past)
            present = Concat<axis = 2>(faded, k)
        }"""
    )
    report = onnx_models.check(model)
    assert any("cannot run this model from an empty cache" in note for note in report.notes)


@pytest.mark.parametrize("target", [".param", ".onnx"])
def test_the_ncnn_file_converts_again(target):
    model = onnx_models.model(APPEND.format(past="past_key", present="present_key"))
    again = onnx_models.convert(onnx_models.convert(model).files[0], target)
    assert [port.name for port in again.inputs] == ["k", "past_key"]
    k, past = onnx_models.weights(1, 2, 3, 4), onnx_models.weights(1, 2, 2, 4)
    for length in (0, 2):
        (present,) = run_converted(again, [k, past[:, :, :length]])
        np.testing.assert_array_equal(
            present.reshape(1, 2, -1, 4), np.concatenate([past[:, :, :length], k], 2)
        )


@pytest.mark.parametrize("target", [".param", ".onnx"])
def test_verify_runs_several_steps(target):
    source = onnx_models.saved(decoder())
    result = nnconv.verify(source, onnx_models.convert(source, target).files[0])
    assert result.matches
    assert not any("weak" in note for note in result.notes)


def test_verify_finds_a_fault_that_only_later_steps_show():
    wrong = decoder()
    next(node for node in wrong.graph.node if node.output == ["places"]).input[1] = "zero"
    converted = onnx_models.convert(wrong).files[0]
    source = onnx_models.saved(decoder())
    names = [port.name for port in wrong.graph.input]
    assert nnconv.verify(source, converted, data=dict(zip(names, first_step(4)))).matches
    assert not nnconv.verify(source, converted).matches
