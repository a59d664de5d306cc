"""`--int8`, judged in the real runtimes on samples that the conversion never saw."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv.formats.running import runner
from nnconv.passes.quantize import guard
from nnconv.passes.quantize.rounding import _with_feedback
from nnconv.passes.quantize.statistics import Statistics
from tests.support.onnx_models import convert, model, saved, session_of, weights
from tests.support.phone import errors_on_phone, needs_phone
from tests.support.runtimes import run_converted

TARGETS = [".param", ".onnx"]
DATA, UNSEEN = weights(60, 16, 8, 8), weights(6, 16, 8, 8, seed=1)
SPREAD = np.geomspace(0.003, 1, 16, dtype=np.float32).reshape(16, 1, 1)


def residual(sizes="1,16,8,8"):
    return model(
        f"""(float[{sizes}] x) => (y) {{
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(a)
        d = Conv<pads=[1,1,1,1], group=16>(r, w2)  c = Conv(d, w3)  e = Conv(x, w4)
        s = Add(c, e)  y = Conv<strides=[2,2]>(s, w5) }}""",
        w1=weights(16, 16, 3, 3) / 12,
        b1=weights(16),
        w2=weights(16, 1, 3, 3) / 3,
        w3=weights(24, 16, 1, 1) / 4,
        w4=weights(24, 16, 1, 1, seed=1) / 4,
        w5=weights(7, 24, 1, 1) / 5,
    )


def uneven():
    """The channels between its layers differ 300-fold in range, and matter equally."""
    return model(
        "(float[1,16,8,8] x) => (y) { a = Conv(x, w1)  r = Relu(a)  y = Conv(r, w2) }",
        w1=weights(16, 16, 1, 1) * SPREAD[:, None],
        w2=weights(16, 16, 1, 1, seed=1) / SPREAD,
    )


def fragile(width):
    """`small` goes through a steep sine, and is a tiny part of the joined output."""
    return model(
        """(float[1,16,8,8] x) => (y) {
        [large] a = Conv(x, w1)  [small] b = Conv(x, w2)  s = Sin(b)  y = Concat<axis=1>(a, s) }""",
        w1=weights(64, 16, 1, 1) * 100,
        w2=weights(width, 16, 1, 1) * 30,
    )


def error(source, report, samples=UNSEEN):
    session, found, expected = session_of(source), [], []
    for x in samples:
        found.append(run_converted(report, [x[None]])[0])
        expected.append(session.run(None, {"x": x[None]})[0])
    return np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected)


def command(*arguments):
    line = [sys.executable, "-m", "nnconv", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sizes", ["1,16,8,8", "N,16,H,W"])
def test_convolutions_are_close_and_hold_integers(target, sizes):
    source = residual(sizes)
    report = convert(source, target, int8=True, data=DATA)
    assert 0 < error(source, report) < 0.05
    assert (report.int8.samples, report.int8.held_back, report.int8.kept) == (48, 12, [])
    if target == ".param":
        assert Path(report.files[0]).read_text().count(" 8=2") == report.int8.layers == 4
        plain = convert(source).files[1]
        assert Path(report.files[1]).stat().st_size < Path(plain).stat().st_size / 2


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rows", [(), (5,), (8,), (3, 2)])
def test_dense_layers_of_any_rows(target, rows):
    sizes = ",".join(map(str, (1, *rows, 96)))
    source = model(
        f"(float[{sizes}] x) => (y) {{"
        "a = MatMul(x, v)  r = Relu(a)  b = MatMul(r, w)  y = Tanh(b) }",
        v=weights(96, 320) / 10,
        w=weights(320, 9) / 20,
    )
    report = convert(source, target, int8=True, data=weights(100, *rows, 96))
    assert report.int8.layers == 2
    assert 0 < error(source, report, weights(6, *rows, 96)) < 0.05


@pytest.mark.parametrize("target", TARGETS)
def test_equalising_saves_small_channels(target):
    source, unguarded = uneven(), "default,int8,-choose-layers"
    with_it, without = (
        error(source, convert(source, target, passes=passes, data=DATA))
        for passes in (unguarded, f"{unguarded},-equalise")
    )
    assert with_it < 0.05 < without / 3


def test_bias_correction_removes_the_mean_error():
    source = model("(float[1,16,8,8] x) => (y) { y = Conv(x, w) }", w=weights(32, 16, 1, 1))
    with_it, without = (
        error(source, convert(source, passes=passes, data=DATA + 20), UNSEEN + 20)
        for passes in ("calibrate,correct-bias,quantise", "calibrate,quantise")
    )
    assert with_it < without * 0.7


def test_feedback_beats_the_nearest_integers_on_correlated_inputs():
    x = weights(2000, 20) @ weights(20, 150) + weights(2000, 150) / 10
    steps = weights(150, 40) * 20
    integers = _with_feedback(steps, np.cov(x.T), 127)
    nearest, ours = (np.linalg.norm(x @ (steps - own)) for own in (np.rint(steps), integers))
    assert ours < nearest / 2


def test_streamed_statistics_equal_those_of_all_rows():
    x, statistics = weights(30, 40, 5) + 1000, Statistics(1, 5, correlates=True)
    for rows in x:
        statistics.add(rows.min(0), rows.max(0), rows, len(rows))
    factors = np.arange(1, 6, dtype=np.float32)
    statistics.divide(factors)
    x = x.astype(float) / factors
    np.testing.assert_allclose(statistics.mean, x.mean((0, 1)), rtol=1e-6)
    np.testing.assert_allclose(statistics.second_peak, np.sort(x.max(1), 0)[-2], rtol=1e-6)
    expected = np.cov(x.reshape(-1, 5).T, bias=True)
    np.testing.assert_allclose(statistics.covariance(), expected, atol=1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_the_guard_keeps_the_layer_that_harms_a_small_part(target):
    source = fragile(40)
    report = convert(source, target, int8=True, data=DATA)
    assert report.int8.kept == ["small"]
    x = UNSEEN[:1]
    found, expected = run_converted(report, [x])[0], session_of(source).run(None, {"x": x})[0]
    np.testing.assert_allclose(found[:, 64:], expected[:, 64:], atol=1e-2)


def test_a_large_model_is_tried_in_runs_of_layers(monkeypatch):
    monkeypatch.setattr(guard, "_TRIED_WEIGHTS", 0)
    layers = "".join(f"[layer{i}] y{i} = Conv(x, w{i}) " for i in range(16))
    terms = ",".join("s" if i == 5 else f"y{i}" for i in range(16))
    source = model(
        f"(float[1,16,8,8] x) => (y) {{ {layers} s = Sin(y5)  y = Concat<axis=1>({terms}) }}",
        {f"w{i}": weights(16, 16, 1, 1, seed=i) * 30 for i in range(16)},
    )
    said = []
    report = convert(source, passes="int8", data=DATA, progress=said.append)
    assert report.int8.kept == ["layer5"]
    assert sum("harm" in text for text in said) == 12


def test_the_guard_refuses_when_under_half_is_left(tmp_path):
    with pytest.raises(nnconv.MismatchError, match=r"'y' has a cosine .* under half"):
        nnconv.convert(saved(fragile(128)), tmp_path / "m.param", int8=True, data=DATA)
    assert not list(tmp_path.iterdir())


def test_a_classifier_of_near_ties_is_refused_though_its_cosine_is_high():
    source = model(
        "(float[1,64] x) => (y) { y = Gemm(x, w, b) }",
        w=weights(64, 1) + weights(64, 10) / 200,
        b=np.full(10, 50, np.float32),
    )
    with pytest.raises(nnconv.MismatchError, match="of the top classes stay"):
        convert(source, int8=True, data=weights(100, 64))
    assert convert(source, passes="default,int8:top=0", data=weights(100, 64)).int8.cosine > 0.999


def test_held_back_samples_do_not_calibrate():
    changed = DATA.copy()
    changed[2::5] *= 0.9
    first, second = (convert(residual(), int8=True, data=own) for own in (DATA, changed))
    assert Path(first.files[1]).read_bytes() == Path(second.files[1]).read_bytes()
    assert first.int8.cosine != second.int8.cosine


def test_layers_can_be_kept_by_name():
    assert convert(fragile(40), passes="int8:keep=sm*", data=DATA).int8.kept == ["small"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"int8": True}, "--weights int8 needs none"),
        ({"int8": True, "data": DATA[:1]}, "one sample"),
        ({"int8": True, "data": DATA * 0}, "constant"),
        ({"int8": True, "data": DATA * np.nan}, "NaN"),
        ({"int8": True, "data": DATA * 5e37}, "gives NaN or infinity"),
        ({"int8": True, "data": DATA[:, :3]}, "the array given"),
        ({"int8": True, "data": DATA, "target": ".nn"}, "not barracuda"),
        ({"passes": "int8"}, "needs samples"),
        ({"passes": "quantise", "data": DATA}, "need `calibrate`"),
        ({"passes": "calibrate", "data": DATA}, "unless the pass `quantise`"),
        ({"passes": "int8:keep=nothing", "data": DATA}, "matches 'nothing'"),
        ({"passes": "int8:cosine=1", "data": DATA}, "below 1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(nnconv.OptionError, match=message):
        convert(residual(), **options)


def test_a_missing_runtime_is_named(monkeypatch):
    monkeypatch.setattr(runner, "find_spec", lambda name: None)
    with pytest.raises(nnconv.NnconvError, match="calibrating this model needs ncnn"):
        convert(residual(), int8=True, data=DATA)


@pytest.mark.parametrize("more", [[], ["--verify"], ["--fp16", "--protect", "measured"]])
def test_the_command_prints_and_reports_the_agreement(tmp_path, more):
    np.save(data := tmp_path / "data.npy", DATA[:20])
    report = tmp_path / "report.json"
    options = ["--int8", "--data", data, "--report", report, *more]
    done = command(*options, saved(residual()), tmp_path / "m.param")
    assert done.returncode == 0, done.stderr
    assert "on 4 samples held back: cosine 0.99" in done.stdout
    assert json.loads(report.read_text())["int8"]["layers"] == 4


def test_a_keras_model_takes_channels_last_data(keras3, tmp_path):
    layers = keras3.layers
    keras3.utils.set_random_seed(0)
    source = keras3.Sequential(
        [keras3.Input((8, 6, 16)), layers.Conv2D(32, 3, activation="relu"), layers.Conv2D(8, 1)]
    )
    report = nnconv.convert(source, tmp_path / "m.param", int8=True, data=weights(50, 8, 6, 16))
    x = weights(1, 8, 6, 16)
    np.testing.assert_allclose(run_converted(report, [x])[0], source(x), atol=0.05)


@needs_phone
@pytest.mark.parametrize("scale", [1, 1e-3])
@pytest.mark.parametrize("keep_fp32", [(), "*"])
def test_a_phone_computes_the_same(scale, keep_fp32):
    source, x = uneven(), UNSEEN[:1] * scale
    report = convert(source, int8=True, data=DATA * scale, keep_fp32=keep_fp32)
    (errors,) = errors_on_phone(report, [x], session_of(source).run(None, {"x": x}))
    assert np.abs(errors).max() < 0.06
