import sys
from pathlib import Path

import pytest

HEAD = "import nnconv, numpy\nfrom nnconv import ops\n"
RULE = """
@nnconv.rule(ops.Relu{})
def r(node, build):
    {}
nnconv.register_rules("p", "", r)
"""
PASS = "@nnconv.register_pass('p')\ndef p(graph):\n    {}"
LAYER = "@nnconv.keras_layer('Dense', name='dense')\ndef d(layer, build, x):\n    {}"
FORMAT = """
def write(*arguments):
    1 / 0  # here
target = lambda: nnconv.Target("f", ops.CORE_OPS.values())
nnconv.register_format(nnconv.Format("f", "F", [".f"], target=target, write=write))
"""
FAULTS = {
    "loading": "1 / 0  # here",
    "syntax": "def (  # here",
    "pass": PASS.format("1 / 0  # here"),
    "library": PASS.format("numpy.linalg.svd(1)  # here"),
    "nnconv": PASS.format("nnconv.Rewriter(graph).replace(graph.outputs, graph.inputs)  # here"),
    "rule": RULE.format("", "1 / 0  # here"),
    "fused rule": RULE.format(", fused=True", "build.Relu(alpha=1)  # here"),
    "result": RULE.format("", "return 3").replace("Relu)", "Relu)  # here"),
    "layer": LAYER.format("1 / 0  # here"),
    "format": FORMAT,
}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_shows_its_line_once_and_its_traceback_on_request(command, source, kind):
    text = HEAD + FAULTS[kind]
    Path("mine.py").write_text(text)
    line = text[: text.index("# here")].count("\n") + 1
    passes = "none" if kind in ("layer", "format") else "fuse,p" if "fused" in kind else "p"
    target = "out.f" if kind == "format" else "out.param"
    arguments = ["--plugin", "mine.py", "--passes", passes, source, target]
    printed = command(*arguments, status=1)
    assert f"mine.py, line {line})" in printed
    assert printed.count("mine.py, line") == len(printed.splitlines()) == 1
    assert "Traceback" in command(*arguments, "-v", status=1)


@pytest.mark.parametrize(
    "name", ["passes", "ops", "inspect model.h5", "run model.h5", "opt model.h5"]
)
def test_every_command_has_the_traceback(command, source, name):
    Path("mine.py").write_text("\n1 / 0")
    assert 'mine.py", line 2' in command(*name.split(), "--plugin", "mine.py", "-v", status=1)


def test_tune_shows_a_traceback_once_and_goes_on(command, source):
    Path("mine.py").write_text(HEAD + PASS.format("1 / 0"))
    orders = ["--passes=p", "--passes=prune,p", "--passes=none"]
    arguments = ["tune", source, "--plugin", "mine.py", "--rounds=7", *orders]
    assert "Traceback" not in command(*arguments)
    assert command(*arguments, "-v").count('mine.py", line 5') == 1


def test_a_positional_parameter_is_explained_to_be_no_option(command, source):
    Path("mine.py").write_text(HEAD + PASS.format("pass").replace("(graph)", "(graph, k=1)"))
    assert "after `*`" in command("opt", source, "--plugin=mine.py", "--passes=p:k=2", status=1)


def test_a_plugin_imports_a_file_beside_it(command, source):
    Path("plugins").mkdir()
    Path("plugins/beside.py").write_text("def halve():\n    1 / 0")
    Path("plugins/mine.py").write_text(HEAD + PASS.format("import beside; beside.halve()"))
    printed = command("--plugin", "plugins/mine.py", "--passes", "p", source, "o.param", status=1)
    del sys.modules["beside"]
    assert "beside.py, line 2" in printed
