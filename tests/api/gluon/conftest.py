import pytest


@pytest.fixture(autouse=True)
def always_on_ref(reference_target):
    """Except where a test asks for kernels."""
