import numpy as np
import pytest

import symbind as mx

pytestmark = pytest.mark.usefixtures("reference_target")


def filled(initializer, shape, name="w_weight"):
    array = mx.nd.full(shape, 9)
    initializer(mx.init.InitDesc(name) if type(name) is str else name, array)
    return array.asnumpy()


@pytest.mark.parametrize(
    ("initializer", "deviation", "is_uniform"),
    [
        (mx.init.Uniform(0.3), 0.3 / 3**0.5, True),
        (mx.init.Normal(0.2), 0.2, False),
        (mx.init.Xavier(), (1 / 450) ** 0.5, True),
        (mx.init.Xavier("gaussian", "in", 2), (2 / 180) ** 0.5, False),
        (mx.init.MSRAPrelu("out", 0.5), (2 / 1.25 / 720) ** 0.5, False),
    ],
)
def test_random_weights_have_their_spread_and_follow_the_seed(initializer, deviation, is_uniform):
    mx.random.seed(0)
    values, others = (filled(initializer, (80, 20, 3, 3)) for _ in range(2))
    assert values.std() == pytest.approx(deviation, rel=0.03)
    assert abs(values.mean()) < 0.03 * deviation
    assert (abs(values).max() < 1.74 * deviation) == is_uniform
    assert (values != others).mean() > 0.99
    mx.random.seed(0)
    np.testing.assert_array_equal(filled(mx.init.create(initializer.dumps()), values.shape), values)


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal(shape):
    matrix = filled(mx.init.Orthogonal(2), shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), [2, 2, 2], 1e-5)


def test_fixed_patterns():
    for side, row in [(4, [0.25, 0.75, 0.75, 0.25]), (5, [1 / 3, 2 / 3, 1, 2 / 3, 1 / 3])]:
        found = filled(mx.init.Bilinear(), (2, 1, side, side))
        np.testing.assert_allclose(found[1, 0], np.outer(row, row), 1e-6)
    assert filled(mx.init.LSTMBias(3), 8).tolist() == [0, 0, 3, 3, 0, 0, 0, 0]
    constant = mx.init.create(mx.init.Constant(mx.nd.array([1, 2])).dumps())
    assert filled(constant, (2, 2)).tolist() == [[1, 2], [1, 2]]


def test_the_name_or_the_variables_own_initializer_decides():
    five = mx.init.Constant(5)
    expected = {"weight": 5, "bias": 0, "gamma": 1, "beta": 0, "moving_mean": 0, "moving_var": 1}
    assert {end: filled(five, 1, f"x_{end}")[0] for end in expected} == expected
    assert filled(five, 1, mx.init.InitDesc("x_bias", {"__init__": "ones"})) == 1
    with pytest.raises(mx.MXNetError, match="'x_state' does not end in"):
        filled(five, 1, "x_state")


def test_mixed_and_load(tmp_path):
    mx.nd.save(tmp_path / "x.params", {"arg:a_weight": mx.nd.full(2, 7)})
    load = mx.init.Load(tmp_path / "x.params", mx.init.One())
    mixed = mx.init.Mixed(["c", "[ab]"], [mx.init.Constant(3), load])
    assert [filled(mixed, 2, f"{name}_weight")[0] for name in "abc"] == [7, 1, 3]
    with pytest.raises(mx.MXNetError, match="No pattern matches d_weight"):
        filled(mixed, 2, "d_weight")
    with pytest.raises(mx.MXNetError, match=r"loaded as \(2,\)"):
        filled(mixed, 3, "a_weight")
