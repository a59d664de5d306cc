import pytest

import nnconv
from tests.support.random_keras import check_case, random_case


def is_converted(seed):
    case = random_case(seed)
    try:
        check_case(case)
    except nnconv.UnsupportedError as error:
        assert "--input-shape" in str(error), seed
        assert case.sizes != [()], f"only free sizes excuse the refusal of seed {seed}"
        return False
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise
    return True


@pytest.mark.parametrize("first", range(0, 30, 10))
def test_most_random_keras2_models_convert(first):
    converted = list(filter(is_converted, range(first, first + 10)))
    assert len(converted) >= 8
