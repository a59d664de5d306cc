import pytest

from tests.support import keras_models


@pytest.fixture(scope="session")
def keras2():
    return keras_models.keras2()


@pytest.fixture(scope="session")
def keras3():
    return keras_models.keras3()
