"""No written file holds a form that Barracuda's workers get wrong.

Every run of a .nn file in these tests looks for such forms, at the sizes that it is fed.
"""

import random

import numpy as np
import pytest

import nnconv
from tests.formats.barracuda.lower.test_writer import IMAGE, kinds, written
from tests.support.barracuda_files import layer, pack
from tests.support.barracuda_forms import faults_in
from tests.support.onnx_models import check, convert, ints, model, node, weights
from tests.support.runtimes import run_converted

CONV, DEPTHWISE, MAX_POOL, BORDER, ACTIVATION, ADD, WHERE, LOAD = 20, 21, 25, 29, 50, 100, 149, 255
SUM, CONCAT = 128, 210
TANH, RELU6, PRELU = 3, 6, 13
BIAS = weights(1, 1, 1, 2)
LOPSIDED = {"stride": (1, 1), "pad": (1, 0, 1, 0)}


@pytest.mark.parametrize(
    ("layers", "fault"),
    [
        ([layer(BORDER, pad=(1, 1, 1, 1))], "four pads"),
        ([layer(MAX_POOL, pool=(3, 1), **LOPSIDED)], "left and top pads differ"),
        (
            [layer(DEPTHWISE, data=[weights(1, 3, 1, 2), BIAS], **LOPSIDED)],
            "left and top pads differ",
        ),
        ([layer(CONV, data=[weights(1, 1, 2, 2), BIAS], **LOPSIDED)], "padded 1x1 kernel"),
        (
            [layer(CONV, data=[weights(3, 3, 2, 2), BIAS], stride=(2, 2), pad=(1,) * 4)],
            "narrow image",
        ),
        ([layer(ACTIVATION, act=PRELU, data=[BIAS])], "slopes"),
        ([layer(ADD, "x x", act=RELU6)], "fused activation"),
        ([layer(SUM, name="c", axis=7), layer(WHERE, "c x x")], "cycled condition"),
        ([layer(LOAD, "", "k", [BIAS]), layer(ADD, "x k")], "half operand"),
    ],
)
def test_faulty_forms_are_found_and_written_otherwise(tmp_path, layers, fault):
    x, source = weights(1, 3, 2, 2), tmp_path / "source.nn"
    source.write_bytes(pack(layers, {"x": x.shape}, version=20, stored="<f2"))
    assert set(faults_in(source, {"x": x.shape})) == {("y", fault)}
    (found,), (expected,) = (
        run_converted(nnconv.convert(source, tmp_path / name, fp16=True), [x])
        for name in ("out.nn", "out.onnx")
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def random_window(rng):
    kernel = [rng.choice([1, 2, 3, 5]) for _ in "yx"]
    pads = [rng.randrange(size) for size in kernel * 2]
    window = {"kernel_shape": kernel, "pads": pads, "strides": [rng.randint(1, 4) for _ in "yx"]}
    least = max(kernel[1] - pads[1] - pads[3], 1)
    widths = range(least, least + 4)
    image = (2, 2, 5, rng.choice(["W", *widths]))
    source = rng.choice(
        [
            *[node("Conv", image, weights(3, 2, *kernel), **window)] * 3,
            node("Conv", image, weights(2, 1, *kernel), group=2, **window),
            node("MaxPool", image, **window),
            node("AveragePool", image, count_include_pad=rng.randint(0, 1), **window),
        ]
    )
    return source, [{"W": width} for width in widths] if "W" in image else None


@pytest.mark.parametrize("seed", range(60))
def test_random_windows_on_narrow_images(seed):
    source, sizes = random_window(random.Random(seed))
    check(source, ".nn", sizes=sizes)


@pytest.mark.parametrize("seed", range(20))
def test_random_broadcasts_of_where(seed):
    rng = random.Random(seed)
    shape = ("N", 3, 2, 4)
    condition, a = ([rng.choice([1, size]) for size in shape] for _ in range(2))
    a = rng.choice([a, shape, (1, *shape[1:])])
    source = node("Where", (bool, condition), a, shape)
    check(source, ".nn", sizes=[{"N": 1}, {"N": 2}], fp16=seed % 2 == 1)


@pytest.mark.parametrize(
    "source",
    [
        node("Conv", (1, 4, "H", "W"), weights(3, 4, 3, 3), pads=[1] * 4),
        node("Conv", IMAGE, weights(3, 4, 7, 7), pads=[3] * 4, strides=[2, 2]),
        node("Conv", IMAGE, weights(4, 1, 3, 3), pads=[0, 0, 1, 1], group=4),
        node("MaxPool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4),
    ],
)
def test_usual_windows_keep_their_own_pads(source):
    assert len(kinds(check(source, ".nn"))) == 1


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_every_axis_of_an_image_of_free_size_is_padded(mode):
    source = node("Pad", ("N", 3, "H", "W"), ints(1, 2, 0, 1, 0, 1, 2, 0), mode=mode)
    report = check(source, ".nn", sizes={"N": 2, "H": 4, "W": 5})
    assert any("needs Barracuda 2.3" in note for note in report.notes)


def test_axes_of_size_one_move_past_free_ones():
    check(node("Unsqueeze", (2, "H", "W"), ints(3)), ".nn", sizes={"H": 4, "W": 5})


def test_a_cropped_transposed_convolution_needs_no_late_release():
    source = node("ConvTranspose", (1, 4, "H", "W"), weights(4, 3, 3, 3), pads=[1, 0, 0, 1])
    assert not [note for note in check(source, ".nn").notes if "needs Barracuda" in note]


@pytest.mark.parametrize("op_type", ["Relu", "LeakyRelu", "Softplus"])
@pytest.mark.parametrize("infinite", ["b = Log(a)", "c = Greater(a, zero) b = Where(c, a, mask)"])
def test_rectifiers_that_may_get_an_infinity_are_clips(op_type, infinite):
    source = model(
        f"(float[2,9] x) => (y) {{ a = Max(x, zero) {infinite} d = {op_type}(b) y = Exp(d) }}",
        zero=np.float32(0),
        mask=np.float32(-np.inf),
    )
    layers = written(convert(source, ".nn", passes="none")).layers
    activations = {layer.fields.activation for layer in layers}
    assert "Clip" in activations
    assert activations.isdisjoint(["Relu", "LeakyRelu"])


def test_a_memory_is_first_read_by_a_layer_that_broadcasts(tmp_path):
    layers = [layer(ACTIVATION, "old", "new", act=TANH), layer(CONCAT, "x new", axis=3)]
    source, shapes = tmp_path / "source.nn", {"x": (1, 1, 1, 3)}
    source.write_bytes(pack(layers, shapes, memories=[((1, 1, 1, 5), "old", "new")]))
    assert faults_in(source, shapes) == [("new", "unplanned memory")]
    report = nnconv.convert(source, tmp_path / "out.nn")
    assert faults_in(report.files[0], shapes) == []
    assert written(report).memories == [((1, 1, 1, 5), "old", "new")]


def test_widened_constants_are_read_back_as_constants(tmp_path):
    half = check(node("Sub", weights(3, 4), (3, 4)), ".nn", fp16=True, tolerance=1e-3)
    assert (written(half).version, "Where" in kinds(half)) == (20, True)
    assert kinds(nnconv.convert(half.files[0], tmp_path / "again.nn")) == ["Load", "Sub"]
