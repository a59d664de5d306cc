import pytest

from tests.support.random_onnx import verdicts


@pytest.mark.parametrize("seed", range(40))
def test_right_or_refused(seed):
    assert not [result for result in verdicts(seed) if result[1] == "WRONG"]
