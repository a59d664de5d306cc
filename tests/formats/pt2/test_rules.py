"""The kept exports, in ncnn and onnxruntime, against what PyTorch gave for them."""

import numpy as np
import pytest

import nnconv
from tests.support.pt2_files import EXPORTS
from tests.support.runtimes import assert_close, run_converted

NAMES = ["elementwise", "movement", "in_place", "images", "sequences", "free_sizes", "small"]
FILES = [*NAMES, *[f"{name}.decomposed" for name in NAMES], "grids", "bounded"]


def assert_as_in_pytorch(report, name):
    saved = np.load(EXPORTS / f"{name.partition('.')[0]}.npz")
    for run in sorted({key.partition(":")[0] for key in saved}):
        x = saved[f"{run}:x"]
        by_sample = [run_converted(report, [sample[None]]) for sample in x]
        for port, *parts in zip(report.outputs, *by_sample, strict=True):
            found = np.concatenate(parts) if parts[1:] else parts[0]
            try:
                assert_close([found], [saved[f"{run}:{port.source_name}"]])
            except AssertionError as error:
                raise AssertionError(f"{port.source_name}: {error}") from None
    assert len(report.outputs) == sum(key.startswith("0:") for key in saved) - 1


@pytest.mark.parametrize("suffix", [".param", ".onnx"])
@pytest.mark.parametrize("name", FILES)
def test_results_are_pytorchs(name, suffix, tmp_path):
    assert_as_in_pytorch(nnconv.convert(EXPORTS / f"{name}.pt2", tmp_path / f"out{suffix}"), name)


def test_in_barracuda_at_a_given_size(tmp_path):
    saved, shapes = np.load(EXPORTS / "small.npz"), {"x": (1, 3, 6, 7)}
    report = nnconv.convert(EXPORTS / "small.pt2", tmp_path / "out.nn", input_shapes=shapes)
    assert_close(run_converted(report, [saved["1:x"]]), [saved["1:scores"]])


def test_attention_with_a_padding_mask_is_one_layer(tmp_path):
    saved = np.load(EXPORTS / "encoder.npz")
    report = nnconv.convert(EXPORTS / "encoder.pt2", tmp_path / "out.param")
    assert_close(run_converted(report, [saved["x"], saved["mask"]]), [saved["y"]])
    assert report.layer_counts["MultiHeadAttention"] == 1
    assert_close(run_converted(report, [saved["x"], 0 * saved["mask"]]), [saved["y_of_padding"]])


def test_one_run_lists_all_that_is_refused(tmp_path):
    with pytest.raises(nnconv.UnsupportedError) as caught:
        nnconv.convert(EXPORTS / "refused.pt2", tmp_path / "out.onnx")
    for cause in (
        "in training mode",
        "through a view that may overlap",
        "memory outside its input",
        "depends on the data",
        "its argument 'dtype' is unknown",
        "control flow",
        "(aten.topk): nnconv has no rule",
        "only the first 1 of its results",
    ):
        assert cause in str(caught.value)


@pytest.mark.parametrize("name", ["stateful", "stateful.decomposed"])
def test_a_buffer_that_carries_state_is_refused(name, tmp_path):
    with pytest.raises(nnconv.UnsupportedError, match=r"'total'.*changes this buffer"):
        nnconv.convert(EXPORTS / f"{name}.pt2", tmp_path / "out.onnx")


def test_sizes_beyond_those_of_the_export(tmp_path):
    source, out = EXPORTS / "bounded.pt2", tmp_path / "out.onnx"
    assert any("sizes of 1 to 10" in note for note in nnconv.convert(source, out).notes)
    assert not nnconv.convert(source, out, input_shapes={"x": (1, 10)}).notes
    with pytest.raises(nnconv.OptionError, match="and not for 11"):
        nnconv.convert(source, out, input_shapes={"x": (1, 11)})
