import pytest

import nnconv
from tests.support.random_keras import check_case, random_case


@pytest.mark.parametrize("seed", range(30))
def test_random_keras2_model(seed):
    case = random_case(seed)
    try:
        check_case(case)
    except nnconv.UnsupportedError as error:
        assert "--input-shape" in str(error)
        assert case.sizes != [()], "only free sizes excuse a refusal"
