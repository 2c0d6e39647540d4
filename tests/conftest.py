import os
import signal

import pytest

# ONNX Runtime, the oracle of some tests, would otherwise report its use over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Validate the graph after every pass of every target, also in the processes that tests start.
os.environ["SYMBIND_CHECK_PASSES"] = "1"

# A shell starts background jobs with Ctrl-C ignored, which the scripts that test it would inherit.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def reference_target(monkeypatch):
    """For tests in which kernels are not the point."""
    monkeypatch.setenv("SYMBIND_TARGET", "ref")
