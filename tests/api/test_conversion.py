import gc
from pathlib import Path

import numpy as np
import pytest

import nnconv
from tests.support.handmade_h5 import write_classifier
from tests.support.runtimes import assert_close, run_converted

IMAGE = np.random.default_rng(0).normal(size=(1, 6, 8, 3))


def written(report):
    return [Path(name).read_bytes() for name in report.files]


def test_the_steps_equal_convert_and_leave_their_graphs_alone(source):
    loaded = nnconv.load(source)
    before = str(loaded)
    optimised = nnconv.optimize(loaded, iter(["fuse", "prune"]))
    between = str(optimised)
    expected = written(nnconv.convert(source, "whole.param", passes=["fuse", "prune"]))
    for name in ("first.param", "second.param"):
        assert written(nnconv.save(optimised, name)) == expected
    bare = written(nnconv.convert(source, "none.param", passes=[]))
    assert written(nnconv.save(loaded, "loaded.param")) == bare != expected
    assert (str(loaded), str(optimised)) == (before, between)


@pytest.mark.parametrize(
    "options",
    [{}, {"fp16": True}, {"io_layout": "source"}, {"passes": "split,fuse"}, {"max_rewrites": 1}],
)
def test_options_do_not_change_the_result(source, options):
    expected = run_converted(
        nnconv.convert(source, source.with_name("plain.param"), passes="none"), [IMAGE]
    )
    found = run_converted(nnconv.convert(source, source.with_name("out.param"), **options), [IMAGE])
    assert_close(found, expected, 1e-2 if "fp16" in options else 1e-4)


def test_weights_beyond_float16_stay_float32(source):
    report = nnconv.convert(
        write_classifier(source, gain=1e6), source.with_name("out.param"), fp16=True
    )
    assert report.notes == ["the weights of 'dense' exceed float16, so they stay float32"]
    expected = run_converted(nnconv.convert(source, source.with_name("plain.param")), [IMAGE])
    assert_close(run_converted(report, [IMAGE]), expected, 1e-2)


def test_free_sizes_stay_free_until_given(source):
    write_classifier(source, (None, None, 3))
    assert nnconv.convert(source, "out.param").inputs[0].shape == [3, None, None]
    report = nnconv.convert(source, "out.param", input_shapes={"image": [1, 6, None, 3]})
    assert report.inputs[0].shape == [3, 6, None]


@pytest.mark.parametrize(
    "options",
    [
        {"passes": ["nope"]},
        {"io_layout": "nhwc"},
        {"blob_names": "mine"},
        {"max_rewrites": -1},
        {"input_shapes": {"picture": [1, 6, 8, 3]}},
        {"input_shapes": {"image": [6, 8, 3]}},
        {"input_shapes": {"image": [1, 7, 8, 3]}},
    ],
)
def test_bad_options(source, options):
    with pytest.raises(nnconv.OptionError):
        nnconv.convert(source, "out.param", **options)
    assert list(source.parent.iterdir()) == [source]


def test_every_public_name_loads_and_errors_are_one_family():
    public = {name: getattr(nnconv, name) for name in nnconv.__all__}
    errors = [found for name, found in public.items() if name.endswith("Error")]
    assert len(errors) > 1
    assert all(issubclass(error, nnconv.NnconvError) for error in errors)


def test_the_collector_is_left_as_it_was(source):
    with pytest.raises(nnconv.OptionError):
        nnconv.convert(source, "out.txt")
    assert gc.isenabled()
    gc.disable()
    nnconv.convert(source, "out.param")
    assert not gc.isenabled()
    gc.enable()


@pytest.mark.parametrize(
    "options",
    [{"outputs": ["pool"]}, {"input_shapes": {"": [2, 6, 8, 3]}}, {"preprocessing": False}],
)
def test_options_for_reading_are_not_ignored_for_a_graph(source, options):
    with pytest.raises(nnconv.OptionError, match="to `load`"):
        nnconv.convert(nnconv.load(source), "out.onnx", **options)


def test_barracuda_to_itself_in_its_own_layout_with_no_pass(source):
    nnconv.convert(source, "a.nn")
    nnconv.convert("a.nn", "b.nn", passes="none", io_layout="source")
    found, expected = (nnconv.convert(f"{name}.nn", f"{name}.onnx") for name in "ba")
    assert_close(run_converted(found, [IMAGE])[0], run_converted(expected, [IMAGE])[0])
