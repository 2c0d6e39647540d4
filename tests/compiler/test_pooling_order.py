"""A sum of pixels goes before a pointwise convolution, where that is the same and less work."""

import pytest

from symbind.compiler.cpu import cpu_target
from symbind.ops import primitives as P
from tests.compiler.harness import assert_matches_ref, normal, trace


def square(taps, stride, padding=0):
    return P.Window((taps,) * 2, (stride,) * 2, (1, 1), ((padding,) * 2,) * 2)


@pytest.mark.parametrize(
    "mixing, pooling, bias, is_shared, rows",
    [
        (square(1, 1), square(2, 2), None, False, 16),
        (square(1, 1), square(3, 2, 1), None, False, 16),
        (square(1, 1), square(2, 2), (8, 1, 1), False, 16),
        (square(1, 1), square(3, 2, 1), (8, 1, 1), False, 64),
        (square(1, 1), square(2, 2), (8,), False, 64),
        (square(1, 1), square(2, 2), None, True, 64),
        (square(1, 1), square(3, 1, 1), None, False, 64),
        (square(1, 1, 1), square(2, 2), None, False, 100),
        (square(1, 2), square(2, 2), None, False, 16),
    ],
)
def test_the_rows_of_the_product(mixing, pooling, bias, is_shared, rows):
    def layers(x, filters, *biases):
        mixed = sum(biases, P.move_axis(P.convolution(x, filters, mixing), -1, 1))
        return [P.sum_pool(P.move_axis(mixed, 1, -1), pooling), *[mixed] * is_shared]

    arrays = [normal(1, 8, 8, 5), normal(1, 1, 5, 8), *([normal(*bias)] if bias else [])]
    assert_matches_ref(layers, *arrays, backward=True)
    assert f"product [{rows}, 5]" in cpu_target().compile(trace(layers, arrays)[0]).describe()
