from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv.cli import main
from tests.support.onnx_models import convert, model, node, saved, session_of, weights
from tests.support.runtimes import assert_close, run_converted

MEAN, STD = np.float32([104, 117, 123]), np.float32([57, 58, 60])
IMAGE = [1, 3, 8, 8]
SOURCES = {
    "unpadded": node("Conv", IMAGE, weights(4, 3, 3, 3), weights(4)),
    "padded": node("Conv", IMAGE, weights(4, 3, 3, 3), pads=[1] * 4),
    "same": node("Conv", IMAGE, weights(4, 3, 3, 3), auto_pad="SAME_UPPER"),
    "depthwise": node("Conv", IMAGE, weights(3, 1, 3, 3), group=3),
    "shared": model(
        "(float[1,3,8,8] x0) => (y) { c = Conv(x0, w) y = Add(c, x0) }", w=weights(3, 3, 1, 1)
    ),
}


@pytest.mark.parametrize("target", [".param", ".onnx"])
@pytest.mark.parametrize("bgr", [False, True])
@pytest.mark.parametrize("name", SOURCES)
def test_the_result_takes_raw_pixels(name, bgr, target):
    raw = np.random.default_rng(0).uniform(0, 255, IMAGE).astype(np.float32)
    prepared = ((raw[:, ::-1] if bgr else raw) - MEAN[:, None, None]) / STD[:, None, None]
    report = convert(SOURCES[name], target, mean=MEAN, std=STD, bgr=bgr)
    assert_close(
        run_converted(report, [raw]), session_of(SOURCES[name]).run(None, {"x0": prepared})
    )


@pytest.mark.parametrize(("name", "layers"), [("unpadded", 0), ("padded", 1)])
def test_only_a_mean_before_padding_needs_a_layer(name, layers):
    text = Path(convert(SOURCES[name], mean=MEAN, std=STD, bgr=True).files[0]).read_text()
    assert text.count("BinaryOp") == layers
    assert "Concat" not in text


@pytest.mark.parametrize("target", ["out.param", "out.onnx", "out.nn"])
def test_verify_follows_on_a_folder(tmp_path, target):
    from PIL import Image

    pixels = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    paths = [str(Path(__file__).parents[3] / "examples/tiny.h5"), str(tmp_path / target)]
    options = ["--mean", "120", "--std", "60", "--data", str(tmp_path)]
    assert main([*options, "--verify", *paths]) == 0
    assert main(["verify", *options, *paths]) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": (1, 2)}, "2 numbers for 3"),
        ({"std": 0}, "cannot be 0"),
        ({"mean": float("nan")}, "cannot be nan"),
        ({"mean": "red"}, "must be a number"),
    ],
)
def test_bad_numbers(options, message):
    with pytest.raises(nnconv.NnconvError, match=message):
        convert(saved(SOURCES["padded"]), **options)
