"""Functions as Keras stores them on Windows, with every byte 0x5C turned into 0x2F."""

import base64
import marshal

import numpy as np
import pytest

import nnconv
from tests.formats.keras.lift.lambdas.test_bytecode import EXPECTED, STORED, X, computed


def stored(source, file="C:\\work\\train.py"):
    data = marshal.dumps(compile(source, file, "exec").co_consts[0])
    return [base64.b64encode(data.replace(b"\\", b"/")).decode(), None, None]


@pytest.mark.parametrize("version", STORED)
def test_every_version_is_repaired(version):
    for name, expected in EXPECTED.items():
        code, *rest = STORED[version][name]
        altered = base64.b64encode(base64.b64decode(code).replace(b"\\", b"/")).decode()
        np.testing.assert_allclose(computed([altered, *rest]), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("file", ["C:\\work\\train.py", "train.py", "\\\\host\\train.py"])
def test_unpacking_is_repaired(file):
    source = "def f(x):\n a, b = x[:, :2], x[:, 2:]\n pair = a, b\n c, d = pair\n return c - d"
    np.testing.assert_allclose(computed(stored(source, file)), X[:, :2] - X[:, 2:])


def test_lengths_are_repaired():
    for count in range(1, 100):
        source = f"def f(x):\n {'x' * count} = x\n return {'-' * count}{'x' * count}"
        np.testing.assert_array_equal(computed(stored(source)), X * (-1) ** count)


def test_a_written_number_is_right_or_refused():
    refused = 0
    for number in [count / 1000 for count in range(1, 1000)]:
        try:
            np.testing.assert_allclose(
                computed(stored(f"lambda x: x * {number}")), X * number, 1e-6
            )
        except nnconv.UnsupportedError:
            refused += 1
    assert refused < 5


@pytest.mark.parametrize("number", [47, 92, 15.75, 114.0])
def test_a_number_with_two_readings_is_refused(number):
    with pytest.raises(nnconv.UnsupportedError, match="more than one way"):
        computed(stored(f"lambda x: x - {number}"))


def test_a_function_from_another_system_is_taken_as_it_is():
    np.testing.assert_allclose(computed(stored("lambda x: x - 47", "/work/train.py")), X - 47)
