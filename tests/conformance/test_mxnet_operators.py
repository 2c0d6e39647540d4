"""Every case recorded from MXNet gives MXNet's numbers, or is refused by name."""

import pytest

from tests.conformance.recordings import all_cases

pytestmark = [pytest.mark.conformance, pytest.mark.parametrize("target", ["ref", "cpu"])]


@pytest.mark.parametrize("case", all_cases(), ids=str)
def test_matches_mxnet(case, target):
    executor = case.bind(target)
    outputs = case.run(executor)

    for index, pair in enumerate(zip(outputs, case.arrays("outputs"), strict=True)):
        case.assert_matches(*pair, f"output {index}")
    for name, expected in case.arrays("grads").items():
        case.assert_matches(executor.grad_dict[name].asnumpy(), expected, f"gradient of {name}")
    for name, expected in case.arrays("aux_after").items():
        case.assert_matches(executor.aux_dict[name].asnumpy(), expected, f"state {name}")
