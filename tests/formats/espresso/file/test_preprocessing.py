"""Image preprocessing from model/coremldata.bin."""

import struct

import numpy as np
import pytest

import nnconv
from tests.support.espresso_files import PARAMETERS, Net
from tests.support.runtimes import assert_close, run_converted

PIXELS = np.random.default_rng(0).uniform(0, 255, (1, 3, 4, 5)).astype("f")
IMAGES = {"RGB": [-1, -2, -3], "BGR": [-3, -2, -1], "grey": [-4]}
"""The biases, in the order of the channels."""


def image_net(colours="BGR", in_net=False):
    shape = (1, len(IMAGES[colours]), 4, 5)
    net = Net(x=shape)
    net.image("x", colours, scale=0.5, red=-1, green=-2, blue=-3, grey=-4)
    if in_net:
        keys = {"scale": 0.5, "bias_r": -1, "bias_g": -2, "bias_b": -3, "bias_a": -4}
        net.header["transform_params"] = {"x": keys | {"is_network_bgr": int(colours == "BGR")}}
    net.add("activation", "x", shape, mode=6, alpha=2)
    return net


@pytest.mark.parametrize("suffix", ["onnx", "param"])
@pytest.mark.parametrize("in_net", [False, True])
@pytest.mark.parametrize("colours", IMAGES)
def test_each_channel_takes_its_bias_once(colours, in_net, suffix, tmp_path):
    source, biases = image_net(colours, in_net).write(tmp_path / "m"), IMAGES[colours]
    report = nnconv.convert(source / "model.espresso.net", tmp_path / f"out.{suffix}")
    x = PIXELS[:, : len(biases)]
    assert_close(run_converted(report, [x]), [2 * (x / 2 + np.reshape(biases, (-1, 1, 1)))])
    assert report.metadata["preprocessing"]["x"]["biases"] == biases
    assert any("blue, green, red" in note for note in report.notes) == (colours == "BGR")


def test_each_input_has_its_own(tmp_path):
    net = Net(**dict.fromkeys(["a", "second", "plain"], PIXELS.shape))
    net.image("second", scale=3)
    net.image("a", scale=2)
    net.add("concat", "a,second,plain", (1, 9, 4, 5))
    report = nnconv.convert(net.write(tmp_path / "m"), tmp_path / "out.onnx")
    expected = np.concatenate([2 * PIXELS, 3 * PIXELS, PIXELS], 1)
    assert_close(run_converted(report, [PIXELS] * 3), [expected])


def test_model_without_images(tmp_path):
    source = image_net().write(tmp_path / "m")
    (source / PARAMETERS).write_bytes(bytes(64))
    report = nnconv.convert(source, tmp_path / "out.onnx")
    assert_close(run_converted(report, [PIXELS]), [2 * PIXELS])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "ends too soon"),
        (lambda data: data[:-1], "ends too soon"),
        (lambda data: data + bytes(8), "more than the known fields"),
        (lambda data: data + bytes(2**20), "limit"),
        (lambda data: b"\xff" * 8 + data[8:], "ends too soon"),
        (lambda data: data[:8] + b"\xff" * 8 + data[16:], "ends too soon"),
        (lambda data: data[:-4] + struct.pack("<f", np.nan), "impossible"),
        (lambda data: data.replace(b"x", b"y", 1), "lacks some fields"),
        (lambda data: data.replace(b"x", b"y"), "'y', which is no input"),
    ],
)
def test_unreadable_file_is_refused_unless_left_out(damage, message, tmp_path):
    source, target = image_net().write(tmp_path / "m"), tmp_path / "out.onnx"
    (source / PARAMETERS).write_bytes(damage((source / PARAMETERS).read_bytes()))
    with pytest.raises(nnconv.ModelError, match=f"{message}.*--no-preprocessing"):
        nnconv.convert(source, target)
    report = nnconv.convert(source, target, preprocessing=False)
    assert_close(run_converted(report, [PIXELS]), [2 * PIXELS])


@pytest.mark.parametrize("keys", [{"scale": 1}, {"bias_r": -3, "bias_b": -1}])
def test_two_copies_that_differ(keys, tmp_path):
    net = image_net("RGB", in_net=True)
    net.header["transform_params"]["x"] |= keys
    with pytest.raises(nnconv.ModelError, match="differently"):
        nnconv.load(net.write(tmp_path))


def test_preprocessing_for_a_tensor_that_is_no_input(tmp_path):
    net = image_net()
    net.image("t0_0", scale=2)
    with pytest.raises(nnconv.ModelError, match="no input"):
        nnconv.load(net.write(tmp_path))


def test_compiled_folder_that_lost_the_file(tmp_path):
    source = image_net().write(tmp_path)
    (source / PARAMETERS).rename(source / "coremldata.bin")
    with pytest.raises(nnconv.ModelError, match="missing"):
        nnconv.load(source)


def test_order_of_bgr_biases_is_not_guessed_from_the_net(tmp_path):
    source = image_net("BGR", in_net=True).write(tmp_path / "m")
    (source / PARAMETERS).unlink()
    with pytest.raises(nnconv.NnconvError, match="which channel takes which"):
        nnconv.convert(source, tmp_path / "out.onnx")
