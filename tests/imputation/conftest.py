import pytest


@pytest.fixture(scope="session", autouse=True)
def _prefect_before_optax():
    """Importing Prefect closes earlier log handlers, and optax's would close pytest's capture."""
    import fullcount.flows.frame  # noqa: F401
