import pytest

from tests.support.random_onnx import verdicts


@pytest.mark.parametrize("target", [".param", ".onnx"])
def test_most_are_right_and_the_rest_refused(target):
    results = [(seed, *result) for seed in range(40) for result in verdicts(seed, [target])]
    assert not [result for result in results if result[2] == "WRONG"]
    assert sum(verdict == "right" for _, _, verdict, _ in results) >= 38
