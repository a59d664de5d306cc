import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import nnconv
from nnconv.cli import main
from tests.support import onnx_models

TINY = str(Path(__file__).parents[2] / "examples" / "tiny.h5")
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


def panels(path):
    """Each box as (class, text)."""
    return [
        [(box.get("class"), " ".join("".join(t.itertext()) for t in box[2:])) for box in boxes]
        for panel in ElementTree.parse(path).findall("{*}g")
        if (boxes := panel.findall("{*}g"))
    ]


@needs_dot
@pytest.mark.parametrize("target", ["out.param", "out.onnx", "out.nn"])
def test_it_shows_what_was_fused_and_removed(target):
    for plot in ("a.svg", "b.svg"):
        nnconv.convert(TINY, target, plot=plot)
    assert Path("a.svg").read_bytes() == Path("b.svg").read_bytes()
    before, after = panels("a.svg")
    assert ("fused", "Conv2D  ?\xd716\xd716\xd78 conv") in before
    assert ("removed", "Dropout  ?\xd78 dropout") in before
    assert any(style == "fused" and "Conv2D + BatchNormalization" in text for style, text in after)


@needs_dot
def test_the_short_option_draws_beside_the_output_or_here():
    Path("out").mkdir()
    assert main(["-i", TINY, "-o", "out", "-p"]) == 0
    assert main(["-i", TINY, "--plot_graph"]) == 0
    assert files() == ["out/tiny.bin", "out/tiny.param", "out/tiny.svg", "tiny.svg"]


@needs_dot
def test_odd_names_stay_text():
    names = ['</text><b a="1">&lt;\\N]]>', "bell\a\n\uffff", "x" * 100_000]
    model = onnx_models.model("(float[1,4] x) => (y) { a = Relu(x) b = Sin(a) y = Cos(b) }")
    for node, name in zip(model.graph.node, names):
        node.name = name
    nnconv.convert(onnx_models.saved(model), "out.onnx", plot="out.svg")
    texts = [text for _, text in panels("out.svg")[0]]
    assert texts[1].endswith(names[0])
    assert texts[2].endswith("bell\\x07\\n\\uffff")
    assert Path("out.svg").stat().st_size < 20_000


@needs_dot
@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("boxes.MAX_PLOT_LAYERS", "too many to plot"),
        ("placement.MAX_PLOT_ARROW_ROWS", "long connections"),
        ("placement.MAX_PLOT_SECONDS", "no layout"),
    ],
)
def test_a_graph_past_a_limit_is_refused(monkeypatch, limit, words):
    monkeypatch.setattr(f"nnconv.drawing.{limit}", 0)
    with pytest.raises(nnconv.OptionError, match=words):
        nnconv.convert(TINY, "out.param", plot="out.svg")
    assert not files()


@needs_dot
@pytest.mark.parametrize("plot", ["absent/out.svg", "out.png"])
def test_no_model_is_written_without_its_plot(plot):
    assert main([TINY, "out.param", "--plot", plot]) == 1
    assert not files()


def test_it_says_how_to_get_graphviz(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert main([TINY, "out.param", "-p"]) == 1
    assert "apt install graphviz" in capsys.readouterr().err
    assert not files()
