import pytest


@pytest.fixture(autouse=True)
def reference_target(monkeypatch):
    """Kernels are not the point here, except where a test asks for them."""
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
