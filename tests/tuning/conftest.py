from tests.api.conftest import own_passes, source  # noqa: F401
