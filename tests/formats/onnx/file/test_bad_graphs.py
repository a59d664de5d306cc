import random

import onnx
import pytest

from nnconv import ModelError, NnconvError, PassError
from tests.support.onnx_models import convert, ints, model, node, saved, weights

every_route = pytest.mark.parametrize(
    ("target", "passes"), [(".param", "default"), (".onnx", "default"), (".onnx", "none")]
)


def with_body(body, **initializers):
    text = f'<ir_version: 8, opset_import: ["" : 17]> g (float[1,4] x) => (float[1,4] y) {{{body}}}'
    built = onnx.parser.parse_model(text)
    built.graph.initializer.extend(
        onnx.numpy_helper.from_array(a, n) for n, a in initializers.items()
    )
    return built


def small_network():
    return model(
        """(float[N,2,6,6] x) => (y) {
            c = Conv<pads = [1,1,1,1], strides = [1,1], group = 1>(x, k)
            r = LeakyRelu<alpha = 0.1>(c)
            p = MaxPool<kernel_shape = [2,2], strides = [2,2]>(r)
            t = Transpose<perm = [0,2,3,1]>(p)
            u = Tile(t, n)
            f = Reshape(u, s)
            j = Concat<axis = 1>(f, f)
            m = ReduceMean<axes = [1]>(j)
            y = Softmax(m) }""",
        k=weights(2, 2, 1, 1),
        n=ints(1, 1, 2, 1),
        s=ints(0, -1, 2),
    )


@every_route
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Relu(a)", "cycle"),
        ("y = Add(x, y)", "cycle"),
        ("y = Relu(z)", "'z', which nothing produces"),
        ("z = Relu(x)", "nothing produces its output 'y'"),
        ("y = Relu(x) y = Abs(x)", "second time"),
        ("x = Relu(w) y = Abs(x)", "second time"),
        ("y = Elu<alpha = 1.0, alpha = 2.0>(x)", "two attributes"),
        ("y = Add(x)", "Add"),
        ("y = Relu(x, x)", "Relu"),
        ("y = Add(x, w)", "Add"),
        ("y = MatMul(x, w)", "MatMul"),
        ("y = Concat<axis = 0>(x, w)", "Concat"),
        ("y = Softmax<axis = 5>(x)", "Softmax"),
        ('y = Softmax<axis = "a">(x)', "Softmax"),
        ("y = Transpose<perm = [0,0]>(x)", "Transpose"),
        ("y = Relu<odd = 1>(x)", "odd"),
        ('y = Constant<value_float = "a">()', "Constant"),
        ("y = If<then_branch = t () => (a) { a = Abs(b) b = Abs(a) }>(x)", "cycle"),
    ],
)
def test_malformed_graphs(body, message, target, passes):
    with pytest.raises(NnconvError, match=message) as caught:
        convert(with_body(body, w=weights(3)), target, passes=passes)
    assert not isinstance(caught.value, PassError)


def test_a_weight_may_be_repeated_but_not_redefined():
    built = node("Add", [1, 4], weights(4))
    built.graph.initializer.append(built.graph.initializer[0])
    convert(built)
    built.graph.initializer[1].raw_data = bytes(16)
    with pytest.raises(ModelError, match="two different weights named 'x1'"):
        convert(built)


def test_truncation_at_every_length():
    path = saved(small_network())
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ModelError, match=r"truncated|empty"):
            convert(path, ".onnx")


def mutated(whole, seed):
    chance, data = random.Random(seed), bytearray(whole)
    for _ in range(chance.choice([1, 1, 2])):
        at = chance.randrange(len(data))
        data[at] = chance.choice([0, 1, 2, 0x7F, 0xFF, data[at] ^ 1, chance.randrange(256)])
    return data


@every_route
def test_damaged_bytes_give_a_model_or_a_clean_error(target, passes):
    path = saved(small_network())
    whole, errors = path.read_bytes(), []
    for seed in range(200):
        path.write_bytes(mutated(whole, seed))
        try:
            convert(path, target, passes=passes)
        except NnconvError as error:
            errors.append(error)
    assert 0 < len(errors) < 200
    assert not [error for error in errors if isinstance(error, PassError)]
