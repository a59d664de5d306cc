"""Containers, bad input and refusals."""

import random
import struct

import lzfse
import numpy as np
import pytest

import nnconv
from nnconv.formats.espresso.file.compression import unpacked
from tests.support.espresso_files import Net

SHAPE = (1, 2, 4, 4)


def small():
    net = Net(x=SHAPE)
    keys = {"C": 2, "K": 2, "Nx": 3, "Ny": 3, "n_groups": 1, "pad_mode": 1, "stride_x": 1}
    y = net.add("convolution", "x", SHAPE, blob_weights=net.blob(np.arange(36)), **keys)
    y = net.add("activation", y, SHAPE, mode=2, alpha=0.1)
    y = net.add("general_padding", y, (1, 2, 5, 4), pad_t=1, pad_pad_mode=1)
    y = net.add("pool", y, (1, 2, 3, 4), avg_or_max=1, size_y=2, stride_y=2, top_shape_style=2)
    y = net.add("transpose", y, (1, 2, 4, 3), axis_w=1, axis_h=0)
    net.add("reshape", y, (1, 24, 1, 1), dst_k=-1, dst_n=0)
    return net


def converted(source, folder):
    nnconv.convert(source, folder / "out.param")
    return (folder / "out.param").read_bytes(), (folder / "out.bin").read_bytes()


def compress(path, spaces=0):
    data, packed = path.read_bytes() + b" " * spaces, b"pbze" + struct.pack(">Q", 2**20)
    for plain, pack in [
        (data[:20], bytes),
        (data[20:400], lzfse.compress),
        (data[400:], lzfse.compress),
    ]:
        packed += struct.pack(">QQ", len(plain), len(pack(plain))) + pack(plain)
    path.write_bytes(packed)


def test_compressed_net_under_another_name(tmp_path):
    folder = small().write(tmp_path / "m")
    expected = converted(folder, tmp_path)
    net = (folder / "model.espresso.net").rename(folder / "model.espresso.json")
    assert converted(net, tmp_path) == expected
    compress(net, 50_000)
    assert converted(net, tmp_path) == expected


def pbze(size, payload):
    return b"pbze" + struct.pack(">QQQ", 0, size, len(payload)) + payload


@pytest.mark.parametrize("size", [5, 60, 900, 4000, 5000, 120_000])
@pytest.mark.parametrize("words", [1, 5, 300, 10_000])
def test_unpacks_what_apple_packs(size, words):
    """The size and the variety decide the kinds of block and of code."""
    rng = random.Random(size + words)
    known = [rng.randbytes(rng.choice([1, 1, 2, 3, 5, 9, 40, 400])) for _ in range(words)]
    plain = b"".join(rng.choices(known, k=size))[:size]
    assert unpacked(pbze(size, lzfse.compress(plain))) == plain


def test_a_block_is_not_believed():
    payload = bytearray(lzfse.compress(bytes(10**6)))
    payload[4:8] = struct.pack("<I", 5000)
    with pytest.raises(ValueError, match="wrong size"):
        unpacked(pbze(5000, payload))


@pytest.mark.parametrize(("size", "message"), [(2**40, "limit"), (100, "wrong size")])
def test_chunk_with_a_false_size(size, message, tmp_path):
    payload, net = lzfse.compress(bytes(10**6)), tmp_path / "a.espresso.net"
    net.write_bytes(pbze(size, payload))
    with pytest.raises(nnconv.ModelError, match=message):
        nnconv.load(net)


@pytest.mark.parametrize("part", ["net", "shape", "weights"])
def test_damaged_or_missing_file(part, tmp_path):
    path = small().write(tmp_path / "m") / f"model.espresso.{part}"
    for damage in (lambda: path.write_bytes(path.read_bytes()[:-9]), path.unlink):
        damage()
        with pytest.raises(nnconv.ModelError, match=path.name):
            nnconv.load(path.parent)


@pytest.mark.parametrize(
    ("file", "source", "message"),
    [
        ("m/model.mil", "m", "ML Program"),
        ("m/model0/model.espresso.net", "m", "pipeline.*model0"),
        ("m.mlpackage/Manifest.json", "m.mlpackage", "uncompiled"),
        ("m.mlmodel", "m.mlmodel", "uncompiled"),
        ("a.espresso.weights", "a.espresso.weights", "name a.espresso.net"),
    ],
)
def test_other_core_ml_files(file, source, message, tmp_path):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_bytes(b"\x08\x04")
    with pytest.raises(nnconv.ModelError, match=message):
        nnconv.load(tmp_path / source)


def test_half_a_character(tmp_path):
    net = small()
    net.layers[0]["name"] = "\ud800"
    with pytest.raises(nnconv.ModelError, match="damaged"):
        nnconv.load(net.write(tmp_path))


def test_weights_outside_the_folder(tmp_path):
    net = small()
    net.write(tmp_path)
    net.header["storage"] = "../model.espresso.weights"
    with pytest.raises(nnconv.ModelError, match="outside"):
        nnconv.load(net.write(tmp_path / "m"))


@pytest.mark.parametrize(
    ("index", "keys", "message"),
    [
        (0, {"C": 3}, "blob 1 has 144 bytes"),
        (0, {"blob_weights": 7}, "blob 7"),
        (0, {"weights": {"W_t_int8": 1}}, "W_t_int8"),
        (0, {"type": "deconvolution", "C": 4, "K": 4, "n_groups": 2, "Nx": 1}, "order of its"),
        (0, {"type": "deconvolution", "pad_mode": 2, "deconv_out_width": 7}, "deconv_out_width"),
        (0, {"pad_fill_mode": 2}, "pad_fill_mode 2"),
        (1, {"has_batch_norm": 1}, "has_batch_norm 1"),
        (2, {"pad_fill_mode": 1}, "pad_fill_mode 1"),
        (3, {"top_shape_style": 1}, "top_shape_style 1"),
        (0, {"pad_mode": 2}, "records"),
        (1, {"type": "rnn_arch"}, "rnn_arch"),
        (1, {"mode": 4}, "mode 4"),
        (1, {"mode": 3}, "alpha"),
        (1, {"alpha": 1e300}, "alpha"),
        (5, {"mode": 2}, "mode 2"),
    ],
)
def test_refusal_names_layer_and_cause(index, keys, message, tmp_path):
    net = small()
    net.layers[index] |= keys
    with pytest.raises(nnconv.NnconvError, match=f"t{index}_0.*{message}"):
        converted(net.write(tmp_path / "m"), tmp_path)
