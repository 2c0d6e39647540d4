import gc
import threading
import weakref

import numpy as np
import pytest

import symbind as mx
from symbind import autograd, nd
from symbind.runtime.eager import programs


def variable(values, req="write"):
    x = nd.array(values, dtype="float64")
    x.attach_grad(req)
    return x


def numeric_gradient(function, values):
    def total(shifted):
        return function(nd.array(shifted, dtype="float64")).asnumpy().sum()

    steps = np.eye(values.size).reshape(-1, *values.shape) * 1e-6
    slopes = [(total(values + step) - total(values - step)) / 2e-6 for step in steps]
    return np.reshape(slopes, values.shape)


def assigned(x):
    whole = nd.zeros((2, 3, 4), dtype="float64")
    whole[:] = x[0, 1]
    return whole


FUNCTIONS = {
    "arithmetic": lambda x: (2 - x) * x / (x + 3) + 2**x - x**2 + x**1.7,
    "broadcast": lambda x: x * x.sum(axis=1, keepdims=True),
    "operators": lambda x: nd.softmax(nd.dot(x, x[0].T)).log(),
    "one of several outputs": lambda x: nd.split(x, 3, axis=1)[1],
    "views": lambda x: x.reshape(6, -1).expand_dims(0).flatten().T,
    "row": lambda x: x[-1],
    "element": lambda x: x[1, 2, 3],
    "strided": lambda x: x[..., None, ::-2],
    "repeated indices": lambda x: x[[0, 0, 1], :, nd.array([1, 1, 3])],
    "mask": lambda x: x[np.arange(24).reshape(2, 3, 4) % 3 == 0],
    "nothing": lambda x: nd.concat(x[:0], x, dim=0),
    "copies": lambda x: x.copy().as_in_context(mx.cpu(1)) + nd.array(x, mx.cpu(1)),
    "assignment": assigned,
    "out": lambda x: nd.exp(x, out=nd.empty(x.shape, dtype="float64")),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_of_two_orders_match_differences(name):
    values = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3, 4))

    def function(x):
        return FUNCTIONS[name](x).sin()

    def slope(x):
        x.attach_grad()
        with autograd.record():
            return autograd.grad(function(x), x, create_graph=True)[0].square()

    x = variable(values)
    with autograd.record():
        y = function(x)
    y.backward()
    np.testing.assert_allclose(x.grad.asnumpy(), numeric_gradient(function, values), atol=1e-6)
    slope(x).backward()
    np.testing.assert_allclose(x.grad.asnumpy(), numeric_gradient(slope, values), 1e-5, 1e-5)


def test_requests_write_add_or_skip():
    written, added, skipped = (variable([1, 2], req) for req in ("write", "add", "null"))
    for _ in range(2):
        with autograd.record():
            y = written * added * skipped + written.detach()
        y.backward(nd.array([1, 10]))
    assert [x.grad.asnumpy().tolist() for x in (written, added)] == [[1, 40], [2, 80]]
    assert skipped.grad is None


def test_a_head_gradient_may_be_the_gradient_that_is_stored():
    x = variable([1, 2])
    x.grad[:] = 5
    with autograd.record():
        y = x * 3
    y.backward(x.grad)
    assert x.grad.asnumpy().tolist() == [15, 15]


def test_dropout_has_the_same_mask_both_ways_and_batch_norm_updates_once():
    x, mean, var = variable(np.ones((50, 2))), nd.zeros(2, dtype="f8"), nd.ones(2, dtype="f8")
    with autograd.record():
        y = nd.Dropout(x, p=0.5)
        z = nd.BatchNorm(x, var.copy(), mean.copy(), mean, var, momentum=0.5)
    autograd.backward([y, z])
    assert set(y.asnumpy().flat) == {0, 2}
    np.testing.assert_allclose(x.grad.asnumpy(), y.asnumpy(), atol=1e-9)
    assert mean.asnumpy().tolist() == [0.5, 0.5]


def test_modes_belong_to_a_thread():
    seen = []
    with autograd.record():
        thread = threading.Thread(target=lambda: seen.append(autograd.is_recording()))
        thread.start()
        thread.join()
        with autograd.predict_mode():
            seen += [autograd.is_recording(), autograd.is_training()]
    assert seen == [False, True, False]


def by_an_executor(array):
    executor = (mx.sym.var("a") * 2).bind(mx.cpu(), [array.copy()], [array])
    return lambda: (executor.forward(True), executor.backward(nd.ones_like(array)))


@pytest.mark.parametrize("victim", ["input", "output", "view"])
@pytest.mark.parametrize("writer", [lambda a: lambda: a.__setitem__(0, 9), by_an_executor])
def test_an_overwritten_array_is_an_error(victim, writer):
    x, factor = variable([1, 2]), nd.array([3, 4], dtype="float64")
    write = writer(factor.reshape(1, 2) if victim == "view" else factor)
    write()
    with autograd.record():
        y = nd.exp(x * factor)
    (writer(y) if victim == "output" else write)()
    with pytest.raises(mx.MXNetError, match="overwritten after it was recorded"):
        y.backward()


def test_a_result_that_is_changed_and_then_used_is_an_error():
    x = variable([1, 2])
    with autograd.record():
        y = x + 1
        y[0] = 0
        z = y * 2
    with pytest.raises(mx.MXNetError, match="overwritten"):
        z.backward()


def test_what_the_gradient_does_not_need_may_be_overwritten():
    x, offset = variable([1, 2]), nd.array([3, 4], dtype="float64")
    with autograd.record():
        y = x + offset
    offset[:] = 0
    y.backward()
    assert x.grad.asnumpy().tolist() == [1, 1]


def test_shared_memory_is_saved_as_it_was():
    x, factor = variable([1, 2]), nd.array([3, 4], dtype="float64")
    shared = np.from_dlpack(factor)
    with autograd.record():
        y = x * factor
    nd.waitall()
    shared[:] = 0
    y.backward()
    assert x.grad.asnumpy().tolist() == [3, 4]


@pytest.mark.parametrize(
    "change",
    [
        lambda x, other: other.__iadd__(x),
        lambda x, other: other.__setitem__(0, x[0]),
        lambda x, other: x[0].copyto(other[0]),
        lambda x, other: nd.exp(x, out=x),
    ],
)
def test_recorded_work_is_refused_in_place(change):
    x, other = variable([1, 2]), nd.zeros(2, dtype="float64")
    with autograd.record(), pytest.raises(mx.MXNetError, match="in place"):
        change(x, other)
    assert other.asnumpy().tolist() == [0, 0]


def test_a_freed_record_is_an_error_and_then_a_constant():
    x = variable([1, 2])
    with autograd.record():
        trunk = x * x
        first, second = trunk * 2, trunk * 3
    first.backward()
    with pytest.raises(mx.MXNetError, match="retain_graph"):
        second.backward()
    with autograd.record():
        y = trunk * x
    y.backward()
    assert x.grad.asnumpy().tolist() == [1, 4]


def test_a_long_record_is_freed_without_the_collector():
    x = variable([1.0])
    gc.disable()
    try:
        with autograd.record():
            y = x * 1
            first = weakref.ref(y.handle.values)
            for _ in range(3000):
                y = y + x
        y.backward(retain_graph=True)
        assert (x.grad.asscalar(), first() is None) == (3001, False)
        del y
        nd.waitall()
        assert first() is None
    finally:
        gc.enable()


def test_a_new_number_needs_no_new_program(monkeypatch):
    def step(number):
        x = variable([1, 2])
        with autograd.record():
            y = (x * number - number) ** 2 / number + x**number + nd.maximum(x, number)
        y.backward()

    step(1.25)
    monkeypatch.setattr(programs, "Computation", None)
    step(1.75)


class Product(autograd.Function):
    def forward(self, a, b):
        self.save_for_backward(a, b)
        return a * b, a

    def backward(self, by_product, by_a):
        a, b = self.saved_tensors
        by_product *= 2
        return by_product * b + by_a, by_product * a


def test_a_function_gives_its_own_gradient():
    a, b = variable([1, 2]), variable([3, 4])
    with autograd.record():
        y = Product()(a, b)[0] + b
    y.backward(retain_graph=True)
    assert (a.grad.asnumpy().tolist(), b.grad.asnumpy().tolist()) == ([6, 8], [3, 5])
    a[:] = 0
    with pytest.raises(mx.MXNetError, match="that Product saved was overwritten"):
        y.backward()


@mx.operator.register("remembering_square")
class RememberingSquare(mx.operator.CustomOpProp, mx.operator.CustomOp):
    def create_operator(self, ctx, shapes, dtypes):
        return RememberingSquare()

    def forward(self, is_train, req, in_data, out_data, aux):
        self.slope = 2 * in_data[0] * is_train
        out_data[0][:] = in_data[0] ** 2

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        in_grad[0][:] = out_grad[0] * self.slope


def test_each_call_of_a_custom_operator_keeps_its_own_state():
    x = variable([1, 2])
    with autograd.record():
        y = nd.Custom(nd.Custom(x, op_type="remembering_square"), op_type="remembering_square")
    y.backward()
    assert x.grad.asnumpy().tolist() == [4, 32]


def test_the_record_as_a_symbol_computes_the_same():
    x = variable([[1, 2], [3, 4]])
    with autograd.record():
        y = (x * x + 2 * x)[1].exp()
    (found,) = autograd.get_symbol(y).eval(var0=x.detach())
    np.testing.assert_allclose(found.asnumpy(), y.asnumpy())


@pytest.mark.parametrize("is_inner", [False, True])
def test_the_shares_of_a_float16_gradient_add_up_in_float32(is_inner):
    x = nd.ones(2, dtype="float16")
    x.attach_grad()
    with autograd.record():
        shared = -x if is_inner else x
        # The last use is differentiated first, and in float16 2048 + 1 is 2048.
        heads = [shared * factor for factor in (1, 1, 1, 1, 2048)]
    autograd.backward(heads)
    np.testing.assert_array_equal(
        x.grad.asnumpy(), np.float16([-2052 if is_inner else 2052] * 2), strict=True
    )


def test_a_float16_gradient_of_several_shares_has_a_gradient():
    x = nd.array([1, 2], dtype="float16")
    x.attach_grad()
    with autograd.record():
        (slope,) = autograd.grad(x * x * x, x, create_graph=True)
    slope.backward()
    assert (slope.dtype, x.grad.asnumpy().tolist()) == (np.float16, [6, 12])
