"""Bytecode from real interpreters of every version, and damaged copies of it."""

import base64
import json
import marshal
import random
from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv.formats.keras.lift.lambdas.stored import StoredFunction
from nnconv.ir import FLOAT32, Graph, ModelInfo, Port, Type
from nnconv.passes.general.fold import FoldingBuilder
from tests.support.handmade_h5 import layer, write_sequential

STORED = json.loads(Path(__file__).with_name("bytecode.json").read_text())
X = np.random.default_rng(0).normal(size=(1, 4, 6)).astype(np.float32)
EXPECTED = {
    "rescale": X / 127.5 - 1,
    "operators": -X * 3 + X**2 / (abs(X) + 1000) - 2**40 * 1e-12,
    "compare": (X > 0) + 2.0 * (X <= 0.5),
    "bare_compare": X > 0,
    "slices": X[:, 1:, ::2][..., -1, None],
    "keywords": X.mean(1, keepdims=True) - X.max(),
    "shapes": X.reshape(-1, 12, 2),
    "defaults": X * 2 + 3 * np.pi,
    "closure": X * 3 - 0.125,
    "builtins": X * 3,
    "dicts": X * 2,
    "body": np.concatenate([X[:, 2:] * 2 + X[:, :2], X[:, 2:], X[:, :2], X[:, 2:] * 2], 1) / -2,
}


def computed(function):
    """On a constant, the builder works the result out at once."""
    build = FoldingBuilder(Graph(ModelInfo("", "keras")))
    stored = StoredFunction({"function": function}, "function")
    return stored.call(build, 2, [build.constant(X)], {}).const.numpy()


def load(folder, function, **config):
    layers = [layer("Lambda", "f", function=function, **config)]
    return nnconv.convert(write_sequential(folder / "m.h5", (4, 6), layers), folder / "m.param")


def dumped(source):
    return [
        base64.b64encode(marshal.dumps(compile(source, "", "exec").co_consts[0])).decode(),
        0,
        0,
    ]


@pytest.mark.parametrize("version", STORED)
def test_every_version_means_the_same(version):
    for name, expected in EXPECTED.items():
        code, *rest = STORED[version][name]
        as_text = base64.b64decode(code).decode("raw_unicode_escape")
        for text in (code, as_text):
            found = computed([text, *rest])
            assert found.shape == expected.shape, name
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("version", STORED)
def test_only_python_2_rounds_a_quotient_down(version):
    factor = 1 if version == "2.7" else 1.5
    np.testing.assert_allclose(computed(STORED[version]["halves"]), X * factor)


@pytest.mark.parametrize("version", STORED)
def test_control_flow_and_globals_are_refused(version):
    reasons = dict.fromkeys(["branch", "loop", "guarded"], "straight-line") | {"global": "'SCALE'"}
    for name, reason in reasons.items():
        with pytest.raises(nnconv.UnsupportedError, match=reason):
            computed(STORED[version][name])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("import os; os.mkdir('made')", "imports 'os'"),
        ("open('made', 'w')", "uses 'open'"),
        ("x.__class__", "__class__"),
        ("np.save('made', x)", "calls 'np.save'"),
        ("n = 9; n ** n ** n ** n", "too large"),
        ("n = 9; 1 << n ** n", "too large"),
        ("n = 10 ** 12; [0] * n", "too large"),
        ("n = 10 ** 12; 'a' * n", "not a number"),
        ("a = 1" + "; a = (a, a)" * 60, "too large"),
        ("a = [1]; b = a; a += [2]", "in place"),
    ],
    ids=lambda text: text[:20],
)
def test_hostile_functions_are_refused(tmp_path, monkeypatch, body, reason):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nnconv.UnsupportedError, match=reason):
        load(tmp_path, dumped(f"def f(x): {body}; return x"))
    assert [path.name for path in tmp_path.iterdir()] == ["m.h5"]


def test_a_function_stored_by_name_is_not_guessed(tmp_path):
    with pytest.raises(nnconv.UnsupportedError, match="only the name of its function, 'relu'"):
        load(tmp_path, "relu", function_type="function", module="__main__")


def test_damaged_bytes_are_refused_or_read():
    from nnconv.formats.keras.lift.layer import KerasLayer
    from nnconv.formats.keras.lift.rules.lambda_layer import lambda_layer
    from nnconv.ir import Origin

    rng = random.Random(0)
    functions = [function for version in STORED.values() for function in version.values()]
    refused = 0
    for _ in range(4000):
        code, *rest = rng.choice(functions)
        data = bytearray(base64.b64decode(code))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([1, 1, 1, 1, 0, 4])] = rng.randbytes(1)
        graph = Graph(ModelInfo("", "keras"))
        x = graph.add_input(Port("x", "x"), Type(FLOAT32, X.shape), ())
        build = FoldingBuilder(graph, (Origin(1, "f", "Lambda"),))
        config = {"function": [base64.b64encode(data).decode(), *rest]}
        try:
            lambda_layer(KerasLayer("Lambda", config, {}, 2), build, x)
        except nnconv.UnsupportedError:
            refused += 1
    assert 2000 < refused < 4000
