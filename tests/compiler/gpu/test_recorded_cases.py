"""The cases recorded from MXNet, on the `gpu` target."""

import pytest

from tests.conformance import test_mxnet_operators as recorded
from tests.conformance.recordings import supported_cases


@pytest.mark.conformance
@pytest.mark.parametrize("case", supported_cases(), ids=str)
def test_matches_mxnet(device, case):
    recorded.test_matches_mxnet(case, "gpu")
