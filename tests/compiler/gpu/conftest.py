"""These tests run on whatever there is: a GPU, numba's simulator, or only the compiler to PTX."""

import sys

import pytest

from symbind.compiler.gpu.devices import devices


@pytest.fixture(autouse=True)
def _quick_barriers():
    """The simulator polls its threads, and holds them up for a switch interval at each barrier."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.fixture
def device():
    if not devices():
        pytest.skip("needs a GPU or its simulator: see `make test-gpu`")
    return devices()[0]
