import gc
import io
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

import nnconv
from nnconv.testing import check_passes
from tests.support import keras_models
from tests.support.onnx_models import model, weights
from tests.support.runtimes import assert_close, run_converted

PROTO = model("(float[1,3,6,6] x) => (y) { c = Conv(x, w) y = Relu(c) }", w=weights(4, 3, 3, 3))
DATA = PROTO.SerializeToString()


@pytest.fixture(autouse=True)
def scratch(source, monkeypatch):
    """The folder for temporary files, in which nnconv must leave none."""
    folder = Path("scratch").resolve()
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.glob("nnconv-*"))


@pytest.mark.parametrize("form", [lambda data: PROTO, bytes, bytearray, memoryview, io.BytesIO])
def test_an_onnx_object_converts_as_its_file_does(form):
    Path("in.onnx").write_bytes(DATA)
    nnconv.convert("in.onnx", "file.param")
    report = nnconv.convert(form(DATA), "object.param")
    assert report.source == f"<{type(form(DATA)).__name__}>"
    for suffix in (".param", ".bin"):
        assert Path(f"object{suffix}").read_bytes() == Path(f"file{suffix}").read_bytes()


@pytest.mark.parametrize("given", [PROTO, DATA])
def test_the_tools_take_objects(given):
    nnconv.convert(given, "out.param")
    assert nnconv.verify(given, "out.param").matches
    assert [layer.kind for layer in nnconv.inspect(given).layers] == ["Conv", "Relu"]


def test_tune_takes_an_object():
    assert nnconv.tune(PROTO, ["default"], rounds=7).best == "default"
    gc.collect()


def test_the_file_lasts_as_long_as_any_graph(source, scratch):
    with Path(source).open("rb") as file:
        graph = nnconv.optimize(nnconv.load(file))
    gc.collect()
    nnconv.save(graph, "out.param")
    assert nnconv.verify(source, "out.param", framework=False).matches
    assert list(scratch.glob("nnconv-*"))
    del graph
    gc.collect()


@pytest.mark.parametrize("generation", ["keras2", "keras3"])
def test_a_live_keras_model(request, generation):
    keras = request.getfixturevalue(generation)
    built = keras_models.chain(keras, (6, 6, 3), keras.layers.Conv2D(4, 3, activation="relu"))
    inputs = keras_models.random_inputs(built)
    report = nnconv.convert(built, Path("out.param").resolve())
    assert_close(run_converted(report, inputs), keras_models.run_keras(built, inputs))
    with pytest.raises(nnconv.ModelError, match="<Sequential>: the model is not built"):
        nnconv.load(keras.Sequential([keras.layers.Dense(2)]))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (3, "<int>: this is no model"),
        (None, "<NoneType>: this is no model"),
        (PROTO.graph, "<GraphProto>: this is no model"),
        (io.StringIO("text"), "open it with 'rb'"),
        (b"", "<bytes>: the file is empty"),
        (DATA[:-40], "<bytes>: .*truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model(given, message):
    with pytest.raises(nnconv.NnconvError, match=message):
        nnconv.convert(given, "out.param")


def test_a_failed_conversion_names_the_object():
    with pytest.raises(nnconv.PassError, match="<ModelProto>: pass"):
        nnconv.convert(PROTO, "out.param", passes=[lambda graph: 1 / 0])


def test_checking_passes_leaves_no_file(scratch):
    graph = check_passes(PROTO, "default")
    assert not list(scratch.glob("nnconv-*"))
    assert_close(graph.outputs[0].producer.inputs[1].const.numpy(), weights(4, 3, 3, 3))


@pytest.mark.parametrize(
    ("name", "more"),
    [("optimize", []), ("save", ["o.param"]), ("dump", ["o.nnir"]), ("apply_edits", [[]])],
)
def test_a_model_in_place_of_a_graph(name, more):
    with pytest.raises(nnconv.OptionError, match=f"`{name}` takes graphs.*not a ModelProto"):
        getattr(nnconv, name)(PROTO, *more)


def test_a_dump_of_a_source_names_the_object_and_the_way_out():
    with pytest.raises(nnconv.UnsupportedError, match=r"^<ModelProto>: .*`optimize`"):
        nnconv.dump(nnconv.load(PROTO), "out.nnir")
    gc.collect()


def test_a_notebook_shows_a_plot(source):
    def words(*graphs):
        return " ".join(ElementTree.fromstring(nnconv.plot(*graphs)._repr_svg_()).itertext())

    graph = nnconv.load(source)
    optimized = nnconv.optimize(graph)
    assert "Conv2D" in words(graph)
    assert "Conv+Relu" in words(optimized)
    assert "model.h5 (keras)" in words(graph, optimized)
    with pytest.raises(nnconv.OptionError, match="takes graphs"):
        nnconv.plot(source)
