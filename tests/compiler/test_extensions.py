"""What operators and passes that users write may rely on."""

import warnings

import numpy as np
import pytest

from symbind.compiler import make_target
from symbind.ops import primitives as P
from tests.compiler.harness import normal, trace

COLUMN = np.float32([[1], [2]])


@pytest.mark.parametrize("spelt", [list, iter, np.array])
def test_pad_takes_its_widths_from_any_iterable(spelt):
    widths = [(1, 0), (0, 2)]
    padded = P.pad(P.constant(COLUMN), spelt(widths))
    np.testing.assert_array_equal(P.constant_value(padded), np.pad(COLUMN, widths))


@pytest.mark.parametrize("spelt", [list, tuple, np.array])
def test_a_row_of_numbers_broadcasts_as_an_operand(spelt):
    product = P.constant(COLUMN) * spelt([1, 2, 3])
    np.testing.assert_array_equal(P.constant_value(product), COLUMN * [1, 2, 3])


def test_counting_past_the_largest_float16_warns_of_nothing():
    computation, _ = trace(lambda: P.iota(70_000, "float16"), [])
    with warnings.catch_warnings(action="error"):
        make_target("cpu").compile(computation)


def test_a_rule_that_replaces_too_few_outputs_is_told_so():
    computation, _ = trace(lambda x: P.split(x, [1, 1], 0), [normal(2)])
    with pytest.raises(ValueError, match="all outputs of split"):
        computation.rewrite(lambda node: node.outputs[0], only=[P.SPLIT])
