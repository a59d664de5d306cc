from pathlib import Path

import numpy as np
import pytest

from nnconv.errors import UnsupportedError
from tests.support.onnx_models import check, convert, ints, model, node, weights
from tests.support.random_onnx_nodes import MAKERS

IMAGE, FREE_IMAGE = [1, 4, 7, 6], [1, 4, "H", "W"]
SIZES = [{"H": 8, "W": 12}, {"H": 7, "W": 9}]
TORCH_NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
CROP = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}
TARGETS = [".param", ".onnx"]


def layers(report):
    lines = Path(next(f for f in report.files if f.endswith(".param"))).read_text().splitlines()
    return [line.split()[0] for line in lines[2:] if not line.startswith(("Input", "Split"))]


def scales(*numbers):
    return np.float32([1, 1, *numbers])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("make", MAKERS)
def test_random_options(make, target):
    for seed in range(30):
        is_free = seed % 3 == 0
        source, sizes = make(np.random.default_rng(seed), is_free)
        check(source, target, sizes=sizes if is_free else None)


@pytest.mark.parametrize(
    "source",
    [
        node("Resize", FREE_IMAGE, None, scales(2, 2), **TORCH_NEAREST),
        node("Resize", FREE_IMAGE, None, scales(2, 2)),
        node("Resize", FREE_IMAGE, None, scales(2, 2), mode="linear"),
        node("Resize", FREE_IMAGE, None, None, ints(1, 4, 5, 16), mode="cubic"),
        node("Upsample", FREE_IMAGE, scales(2, 3), opset=9),
        node("Upsample", FREE_IMAGE, scales=[1.0, 1.0, 2.0, 2.0], opset=7),
        model(
            """(float[1,4,H,W] x, float[1,4,A,B] skip) => (y) {
                size = Shape(skip)
                y = Resize<mode="linear">(x, , , size)
            }"""
        ),
    ],
)
def test_usual_resizes_of_free_sizes_are_one_layer(source):
    assert layers(check(source, sizes=SIZES)) == ["Interp"]


def test_same_lower_pool_of_a_free_volume():
    options = {"kernel_shape": [2, 3, 2], "strides": [2, 1, 2], "auto_pad": "SAME_LOWER"}
    check(node("MaxPool", [1, 3, "H", 5, "W"], **options), sizes=SIZES)


def test_same_lower_convolution_of_a_free_volume():
    options = {"strides": [2, 1, 2], "auto_pad": "SAME_LOWER"}
    check(node("Conv", [1, 3, "H", 5, "W"], weights(2, 3, 2, 3, 2), **options), sizes=SIZES)


def test_stacked_batch_first_lstms_need_no_permute():
    source = model(
        """(float[1,T,8] x) => (y) {
            a = Transpose<perm=[1,0,2]>(x)
            b = LSTM<hidden_size=4, direction="bidirectional">(a, w, r, , , zeros, zeros)
            c = Transpose<perm=[0,2,1,3]>(b)
            d = Reshape(c, joined)
            e = LSTM<hidden_size=4, direction="bidirectional">(d, w, r)
            f = Transpose<perm=[0,2,1,3]>(e)
            g = Reshape(f, joined)
            y = Transpose<perm=[1,0,2]>(g)
        }""",
        w=weights(2, 16, 8),
        r=weights(2, 16, 4),
        zeros=np.zeros((2, 1, 4), np.float32),
        joined=ints(0, 0, -1),
    )
    assert layers(check(source, sizes=[{"T": 3}, {"T": 8}])) == ["LSTM", "LSTM"]


LOOP = """(float[3,4] x) => (float[3,4] y, float[N,3,4] all) {
    y, all = Loop(trips, , x) <body = step (int64 i, bool go, float[3,4] s)
        => (bool more, float[3,4] t, float[3,4] u) {
        more = Identity(go)
        row = Gather(x, i)
        t = Add(s, row)
        u = Tanh(t)
    }>
}"""
BOXES = np.float32([[0, 0, 9, 9], [-6, 2, 5, 20], [3, 3, 3.5, 4]])
CASES = {
    "lrn": node("LRN", [2, 6, 3, 4], size=3, alpha=0.5, beta=0.6, bias=2.0),
    "l1": node("LpNormalization", IMAGE, p=1, axis=1),
    "l2": node("LpNormalization", IMAGE),
    "mvn": node("MeanVarianceNormalization", [2, 3, 4, 5], axes=[0, 2]),
    "crop": node(
        "Resize", IMAGE, np.float32([0, 0, 0.2, -0.3, 1, 1, 1.3, 0.8]), None, ints(1, 4, 5, 9),
        mode="linear", **CROP,
    ),
    "fit": node(
        "Resize", IMAGE, None, None, ints(9, 9), axes=[3, 2], opset=19,
        keep_aspect_ratio_policy="not_larger",
    ),
    "channels": node("Resize", IMAGE, None, np.float32([1, 2, 1.5, 2])),
    "affine": node("AffineGrid", [2, 2, 3], ints(2, 3, 5, 6), opset=20),
    "deform": node(
        "DeformConv", IMAGE, weights(6, 2, 3, 2), [1, 24, 4, 5], weights(6), [1, 12, 4, 5],
        group=2, offset_group=2, pads=[1, 0, 1, 1], strides=[2, 1], dilations=[1, 2], opset=19,
    ),
    **{
        f"roi{opset}": node(
            "RoiAlign", IMAGE, BOXES, ints(0, 0, 0), output_height=2, output_width=3,
            sampling_ratio=2, spatial_scale=0.5, opset=opset,
        )
        for opset in (10, 16)
    },
    "loop": model(LOOP, trips=np.int64(3)),
    "scan": model(
        """(float[3] first, float[3,5] x) => (float[3] last, float[3,5] y) {
            last, y = Scan(first, x) <num_scan_inputs=1, scan_input_axes=[1],
                scan_input_directions=[1], scan_output_axes=[-1],
                body = step (float[3] s, float[3] e) => (float[3] t, float[3] u) {
                t = Add(s, e)
                u = Mul(t, e)
            }>
        }"""
    ),
    "sequence": model(
        """(float[2,7] x) => (float[2,A] y, float[2,B] z) {
            parts = SplitToSequence<axis=1>(x, three)
            z = SequenceAt(parts, last)
            fewer = SequenceErase(parts)
            more = SequenceInsert(fewer, z, last)
            y = ConcatFromSequence<axis=-1>(more)
        }""",
        three=np.int64(3),
        last=np.int64(-1),
    ),
}  # fmt: skip


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_case(name, target):
    check(CASES[name], target)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (model(LOOP.replace("row = Gather(x, i)", "row = Neg(x)"), trips=np.int64(2**40)), "steps"),
        (node("Resize", FREE_IMAGE, None, scales(1.7, 1.7)), "scaled by 1.7"),
        (node("MaxPool", IMAGE, kernel_shape=[2, 2], outputs=2, storage_order=1), "by column"),
        (node("SplitToSequence", IMAGE, axis=1), "Sequence"),
    ],
)
def test_refusals(source, reason):
    with pytest.raises(UnsupportedError, match=reason):
        convert(source)
