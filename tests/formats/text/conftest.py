from tests.api.conftest import own_passes  # noqa: F401
