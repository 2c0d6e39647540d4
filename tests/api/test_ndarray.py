import operator
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symbind as mx
from symbind.compiler import Target, make_target
from symbind.runtime.eager import programs

nd = mx.nd
MATRIX = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    ("make", "values", "dtype"),
    [
        (lambda: nd.array(np.arange(2)), [0, 1], np.float32),
        (lambda: nd.array(nd.array([1.7, -1.7], dtype="int32")), [1, -1], np.int32),
        (lambda: nd.array([nd.ones(1), nd.zeros(1)]), [[1], [0]], np.float32),
        (lambda: nd.array(5), 5, np.float32),
        (lambda: nd.array([2**70]), [2.0**70], np.float32),
        (lambda: nd.zeros(2, dtype=np.uint8), [0, 0], np.uint8),
        (lambda: nd.zeros((0,)), [], np.float32),
        (lambda: nd.ones([1, 2], dtype="float16"), [[1, 1]], np.float16),
        (lambda: nd.full(2, 3.5, dtype="int32"), [3, 3], np.int32),
        (lambda: nd.arange(1, 3, repeat=2), [1, 1, 2, 2], np.float32),
        (lambda: nd.linspace(0, 1, 3, dtype="float64"), [0, 0.5, 1], np.float64),
        (lambda: nd.eye(2, k=1), [[0, 1], [0, 0]], np.float32),
        (lambda: nd.array(MATRIX).sum(), [21], np.float32),
        (lambda: nd.array(MATRIX).T[2], [3, 6], np.float32),
        (lambda: nd.array([1e30, np.nan]).astype("float16")[0], [np.inf], np.float16),
        (lambda: nd.array([-1.5, 300.5]).astype("uint8"), [255, 44], np.uint8),
        (lambda: nd.array([np.nan, 2.0**40]).astype("int64"), [0, 2**40], np.int64),
        (lambda: nd.array([1, 3], dtype="int32") / 2, [0, 1], np.int32),
        (lambda: nd.array([1, 2], dtype="int32") >= 1.5, [0, 1], np.int32),
        (lambda: nd.lesser(1.5, nd.array([1, 2], dtype="int32")), [0, 1], np.int32),
        (lambda: nd.ones(1, dtype="uint8") - 2, [255], np.uint8),
        (lambda: nd.ones(1, dtype="int64") + (2**60 + 1), [2**60 + 2], np.int64),
        (lambda: nd.array([1, 0], dtype=bool) * 2, [2, 0], np.int64),
        (lambda: np.float64(2) * -nd.ones(1), [-2], np.float32),
        (lambda: 1 / nd.zeros(1), [np.inf], np.float32),
        (lambda: nd.maximum(2, nd.array([1, 3])), [2, 3], np.float32),
        (lambda: nd.logical_xor(nd.array([0, 3]), 1), [1, 0], np.float32),
        (lambda: nd.concatenate([nd.ones(1), nd.zeros(1)]), [1, 0], np.float32),
        (lambda: nd.array([1, 2]).broadcast_to((2, 2)), [[1, 2], [1, 2]], np.float32),
        (lambda: nd.split_v2(nd.arange(3), (1,))[1], [1, 2], np.float32),
        (lambda: nd.histogram(nd.array([1, 2, 3]), 2)[0], [1, 2], np.float32),
        (lambda: nd.onehot_encode(nd.ones(1), nd.ones((1, 3))), [[0, 1, 0]], np.float32),
        (lambda: nd.contrib.isfinite(nd.array([1, np.inf, np.nan])), [1, 0, 0], np.float32),
        (lambda: nd.contrib.boolean_mask(nd.arange(3), nd.array([1, 0, 2])), [0, 2], np.float32),
    ],
)
@pytest.mark.filterwarnings("error")
def test_values_and_types(make, values, dtype):
    array = make()
    assert (array.asnumpy().tolist(), array.dtype) == (values, dtype)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "mod", "pow", "eq", "ne", "lt", "le", "gt", "ge"]
)
def test_operators_agree_with_numpy(name):
    function, row = getattr(operator, name), np.float32([2, 2, 5])
    for a, b in (MATRIX, MATRIX[::-1]), (MATRIX, row), (MATRIX, 2), (2.5, MATRIX):
        operands = [nd.array(x) if isinstance(x, np.ndarray) else x for x in (a, b)]
        assert_allclose(function(*operands), function(a, b).astype(np.float32), 1e-6, strict=True)


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "imod"])
@pytest.mark.parametrize("other", [2, MATRIX[0], MATRIX[::-1]])
def test_augmented_assignment_is_in_place(name, other):
    function, array = getattr(operator, name), nd.array(MATRIX)
    assert function(array, other if np.isscalar(other) else nd.array(other)) is array
    assert_allclose(array, function(MATRIX.copy(), other))


def test_python_conversions():
    assert repr(nd.array(MATRIX)) == "\n[[1. 2. 3.]\n [4. 5. 6.]]\n<NDArray 2x3 @cpu(0)>"
    first, second = nd.array([2.5, 0])
    assert (first.shape, type(first.asscalar())) == ((1,), np.float32)
    assert (float(first), int(first), bool(first), bool(second)) == (2.5, 2, True, False)
    assert first not in [None, "text"]
    assert (nd.add(1, 2), nd.maximum(1, 2), nd.greater(1, 2)) == (3, 2, 0)


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda: bool(nd.ones(2)), ValueError, "neither true nor false"),
        (lambda: nd.ones(2).asscalar(), ValueError, "not a scalar"),
        (lambda: nd.ones(6).reshape(2, 2), ValueError, r"Cannot reshape \(6,\) to \(2, 2\)"),
        (lambda: nd.ones(6).reshape(2.5, "x"), ValueError, "Cannot reshape"),
        (lambda: nd.ones(2).copyto(nd.ones(3)), ValueError, "Cannot copy"),
        (lambda: nd.array([[1], [1, 2]]), ValueError, "Cannot make an array"),
        (lambda: nd.ones(1) ** 10**400, ValueError, "too large"),
        (lambda: nd.array([None]), TypeError, "Cannot make an array"),
        (lambda: nd.array(["one"]), ValueError, "'one'"),
        (lambda: nd.array([1j]), TypeError, "real numbers"),
        (lambda: nd.zeros(2.5), TypeError, "A shape must be"),
        (lambda: nd.ones(2) + np.ones(2), TypeError, "use mx.nd.array"),
        (lambda: nd.relu(nd.ones(2), out=[np.ones(2)]), TypeError, "out must be an NDArray"),
        (lambda: nd.sum(nd.ones(2), out=nd.ones(2)), ValueError, r"gives float32\[1\], but `out`"),
        (lambda: nd.ones(2).__iadd__(nd.ones((2, 2))), ValueError, "but `out`"),
        (lambda: nd.ones(2) + nd.ones(3), RuntimeError, r"inputs: float32\[2\], float32\[3\]"),
        (lambda: nd.ones(2) + nd.ones(2, dtype="int32"), RuntimeError, "one element type"),
        (lambda: nd.zeros(-1), RuntimeError, "negative"),
        (lambda: nd.zeros((2**32, 2**32)), RuntimeError, "more than"),
        (lambda: nd.zeros(2**47), RuntimeError, "Out of memory"),
        (lambda: nd.zeros(1, stype="csr"), ValueError, "cannot have the shape"),
        (lambda: nd.dot(nd.ones(2)), RuntimeError, "dot: the input 'rhs' is missing"),
        (
            lambda: nd.FullyConnected(nd.ones((1, 2)), nd.ones((3, 2)), nd.ones(1), num_hidden=3),
            RuntimeError,
            r"expected bias to have shape \(3,\)",
        ),
    ],
)
def test_mistakes_are_refused_at_once(mistake, kind, message):
    with pytest.raises(mx.MXNetError, match=message) as caught:
        mistake()
    assert isinstance(caught.value, kind)


def test_shapes_follow_mxnets_codes():
    array = nd.zeros((2, 3, 4))
    assert array.reshape(0, -1).shape == array.flatten().shape == (2, 12)
    assert array.reshape((-3, -2)).shape == (6, 4)
    assert array.reshape(shape=(-1, 0), reverse=True).shape == (6, 4)
    assert array.reshape(np.int64(24)).shape == array.reshape([-1]).shape == (24,)
    assert array.expand_dims(-1).shape == (2, 3, 4, 1)
    assert nd.ones((1, 1)).squeeze().shape == (1,)
    assert nd.moveaxis(array, [0, 1], [-1, -2]).shape == (4, 3, 2)


def test_out_may_be_or_overlap_an_input():
    array = nd.arange(4)
    assert nd.reverse(array, axis=0, out=array) is array
    assert_array_equal(array, [3, 2, 1, 0])
    nd.split(array, 2, axis=0, out=[array[2:], array[:2]])
    assert_array_equal(array, [1, 0, 3, 2])


def test_states_are_updated_in_place():
    weight, momentum = nd.ones(2), nd.ones(2)
    nd.sgd_mom_update(weight, nd.array([1, 2]), momentum, lr=1, momentum=0.5, out=weight)
    assert_array_equal([weight, momentum], [[0.5, -0.5], [-0.5, -1.5]])


def test_operations_wait_their_turn_without_blocking_the_caller():
    array, source, gate = nd.zeros(2), np.float32([1, 2]), threading.Event()
    with mx.engine.use("ThreadedEngine") as engine:
        engine.push(gate.wait, updates=[array.handle.storage.variable])
        try:
            before = nd.exp(array)
            array[:] = source
            source[:] = 9
            after = array * 2
            array += 1
        finally:
            gate.set()
    assert_array_equal([before, after, array], [[1, 1], [2, 4], [2, 3]])


def test_only_heavy_work_goes_to_the_default_target(monkeypatch):
    compiled, ref = [], make_target("ref")
    target = Target("noting", ref.passes, lambda c: compiled.append(c) or ref.lower(c))
    monkeypatch.setattr(programs, "target_for", lambda ctx: target)
    nd.dot(nd.ones((20, 20)), nd.exp(nd.ones((20, 20))))
    assert not compiled
    large = nd.ones(2**20)
    for factor in 2, 3, 4:
        large = nd.maximum(large * 2, factor)
    assert (len(compiled), large[-1].asscalar()) == (1, 8)


def test_a_seed_repeats_the_numbers():
    def draw(*seed):
        mx.random.seed(*seed)
        return [nd.random.uniform(shape=4, ctx=mx.cpu(i)).asnumpy().tolist() for i in (0, 0, 1)]

    first = draw(1)
    assert first == draw(1) != draw(2)
    assert first[0] not in first[1:]
    assert draw(7, mx.cpu(0))[0] == draw(7, mx.cpu(1))[2]
    with pytest.raises(ValueError, match="must be an integer"):
        mx.random.seed(0.5)


def test_samplers_fill_out_in_its_own_shape_and_type():
    out = nd.zeros((50, 40), dtype="float64")
    mx.random.seed(0)
    assert mx.random.normal(3, 2, out=out) is out
    assert_allclose([out.asnumpy().mean(), out.asnumpy().std()], [3, 2], atol=0.15)
    assert mx.random.uniform().shape == (1,)
    assert nd.random.normal(nd.ones(3), nd.ones(3), shape=2).shape == (3, 2)


def test_heavy_operations_agree_with_numpy_in_place(monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", "cpu")
    values = np.random.default_rng(0).random((1024, 1024), np.float32)
    array, shift = nd.array(values), nd.array(np.eye(1024, k=1))
    nd.elemwise_add(array[1:], array[:-1], out=array[1:])
    nd.elemwise_add(array, array, out=array)
    nd.dot(array, shift, out=array)
    nd.transpose(array, out=array)
    values[1:] += values[:-1]
    assert_array_equal(array[1:], 2 * values.T[:-1])
