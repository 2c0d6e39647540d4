"""Optimizers and stores used directly, without a module."""

import copy
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import symbind as mx
from symbind.optimizer import compiled


@pytest.fixture
def compiles(monkeypatch):
    made, real = [], compiled.InPlaceFunction
    monkeypatch.setattr(compiled, "InPlaceFunction", lambda *a: made.append(a) or real(*a))
    return made


def test_changing_rates_and_fresh_gradients_do_not_compile_again(compiles):
    optimizer, weight = mx.optimizer.SGD(momentum=0.5), mx.nd.ones(3)
    state, expected, velocity = optimizer.create_state(0, weight), 1, 0
    for step in range(1, 8):
        optimizer.set_learning_rate(0.1 / step)
        optimizer.momentum, optimizer.rescale_grad, optimizer.wd = 0.1 * step, 1 / step, 0.01 * step
        optimizer.update(0, weight, mx.nd.full(3, step), state)
        velocity = 0.1 * step * velocity - 0.1 / step * (1 + 0.01 * step * expected)
        expected += velocity
    np.testing.assert_allclose(weight.asnumpy(), expected, 1e-6)
    assert len(compiles) == 2


def test_a_changed_setting_or_weight_takes_effect():
    optimizer, first, second = mx.optimizer.SGD(learning_rate=1), mx.nd.zeros(1), mx.nd.zeros(1)
    grad = mx.nd.ones(1)
    optimizer.update(0, first, grad, None)
    optimizer.clip_gradient = 0.25
    optimizer.update(0, first, grad, None)
    copy.deepcopy(optimizer).update(0, second, grad, None)
    optimizer.update(0, second, grad, None)
    assert (first.asscalar(), second.asscalar()) == (-1.25, -0.5)


class Plain(mx.optimizer.SGD):
    def update(self, index, weight, grad, state):
        weight -= self.lr * grad


@pytest.mark.parametrize("kind", [mx.optimizer.SGD, Plain])
@pytest.mark.parametrize(("multi_precision", "expected"), [(False, 1), (True, 0.998)])
def test_a_float32_copy_gathers_steps_too_small_for_float16(kind, multi_precision, expected):
    update = mx.optimizer.get_updater(kind(learning_rate=1e-4, multi_precision=multi_precision))
    weight, grad = mx.nd.ones(2, dtype="float16"), mx.nd.ones(2, dtype="float16")
    for _ in range(20):
        update(0, grad, weight)
    np.testing.assert_array_equal(weight.asnumpy(), np.float16([expected] * 2))


@pytest.mark.parametrize(("kind", "target"), [(mx.optimizer.SGD, "cpu"), (Plain, "ref")])
def test_a_float32_copy_follows_what_is_written_to_its_weight(kind, target, monkeypatch):
    monkeypatch.setenv("SYMBIND_TARGET", target)
    update = mx.optimizer.get_updater(kind(learning_rate=1e-4, multi_precision=True))
    weight, grad = mx.nd.ones(2, dtype="float16"), mx.nd.ones(2, dtype="float16")
    update(0, grad, weight)
    weight[0] = 5
    update(0, grad, weight)
    momentum, master = update.states[0]
    assert momentum is None
    np.testing.assert_allclose(master.asnumpy(), [4.9999, 0.9998], 1e-6)


@pytest.mark.parametrize("name", ["adam", "nadam", "ftml", "lamb", "lars"])
@pytest.mark.parametrize("devices", [(0, 1), (0, 0)])
def test_replicas_under_one_optimizer_step_as_one_alone_does(name, devices, compiles):
    def trained(devices):
        schedule = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.1)
        optimizer = mx.optimizer.create(name, lr_scheduler=schedule)
        arrays = [[mx.nd.full(1, value, mx.cpu(at)) for value in (3, 1)] for at in devices]
        updaters = [mx.optimizer.get_updater(optimizer) for _ in devices]
        for _ in range(5):
            for update, (grad, weight) in zip(updaters, arrays, strict=True):
                update(0, grad, weight)
        return [weight.asscalar() for _, weight in arrays]

    assert trained(devices) == trained([0]) * 2
    assert len(compiles) == 3


@pytest.mark.parametrize("name", ["sgd", "adadelta", "ftrl", "ftml", "lars", "lbsgd", "signum"])
def test_a_parameter_whose_lr_mult_is_zero_stays_put(name):
    frozen = SimpleNamespace(lr_mult=0, wd_mult=1)
    optimizer = mx.optimizer.create(name, wd=0.1, param_dict={0: frozen})
    optimizer.set_lr_mult({0: 1})
    weights = [mx.nd.ones(1), mx.nd.ones(1)]
    mx.optimizer.get_updater(optimizer)([0, 1], [mx.nd.ones(1)] * 2, weights)
    assert weights[0].asscalar() == 1 > weights[1].asscalar()
    assert copy.deepcopy(optimizer).param_dict == {}


@pytest.mark.parametrize("method", ["update", "update_multi_precision"])
def test_an_optimizer_takes_lists(method):
    weights, grads = ([mx.nd.ones(2), mx.nd.ones(3)] for _ in range(2))
    getattr(mx.optimizer.SGD(learning_rate=0.5), method)([0, 1], weights, grads, [None, None])
    assert [x.asnumpy().tolist() for x in weights] == [[0.5] * 2, [0.5] * 3]


def test_dcasgd_with_momentum():
    update = mx.optimizer.get_updater(mx.optimizer.DCASGD(0.5, 0.25, learning_rate=0.5))
    weight = mx.nd.zeros(2)
    for _ in range(2):
        update(0, mx.nd.full(2, 2), weight)
    assert weight.asnumpy().tolist() == [-1 + 0.5 * -1 - 0.5 * (2 + 0.25 * 2 * 2 * -1)] * 2


def test_lbsgd_goes_on_with_its_warm_up_from_begin_epoch():
    options = {"batch_scale": 3, "warmup_epochs": 2, "updates_per_epoch": 2, "begin_epoch": 1}
    weight = mx.nd.zeros(1)
    update = mx.optimizer.get_updater(mx.optimizer.LBSGD(learning_rate=1, **options))
    update(0, mx.nd.full(1, 3), weight)
    assert weight.asscalar() == -(1 + 2 * 3 / 4)


@pytest.mark.parametrize("name", ["sgd", "adam", "ftrl"])
@pytest.mark.parametrize("kind", ["FactorScheduler", "PolyScheduler", "CosineScheduler"])
def test_a_schedule_starts_at_the_rate_that_the_script_chose(name, kind):
    def rates(of_schedule, of_optimizer):
        schedule = getattr(mx.lr_scheduler, kind)(10, warmup_steps=2, **of_schedule)
        mx.optimizer.create(name, lr_scheduler=schedule, **of_optimizer)
        return schedule(1), schedule(2)

    assert rates({"base_lr": 4}, {"learning_rate": 2}) == rates({"base_lr": 2}, {}) == (1, 2)
    assert rates({}, {})[1] == mx.optimizer.create(name).learning_rate


def test_a_schedule_serves_a_second_run():
    schedule = mx.lr_scheduler.MultiFactorScheduler([1, 3], 0.5, base_lr=4)
    assert [schedule(step) for step in [*range(5)] * 2] == [4, 4, 2, 2, 1] * 2
    resumed = mx.optimizer.SGD(learning_rate=8, lr_scheduler=schedule, begin_num_update=4)
    assert resumed.learning_rate == 2


def test_float64_weights_keep_their_precision():
    weight = mx.nd.ones(1, dtype="float64")
    mx.optimizer.SGD(learning_rate=0.1).update(0, weight, weight * 1e-3, None)
    assert weight.asscalar() == 1 - 0.1 * 1e-3


def test_adamax_leaves_a_weight_with_no_gradient_alone():
    weight = mx.nd.ones(1)
    mx.optimizer.get_updater(mx.optimizer.Adamax())(0, mx.nd.zeros(1), weight)
    assert weight.asscalar() == 1


@pytest.mark.parametrize("saved_with", [False, True])
@pytest.mark.parametrize(
    ("name", "option", "others"),
    [("rmsprop", "centered", {}), ("sgd", "multi_precision", {"momentum": 0.9})],
)
def test_states_from_other_settings_are_refused(name, option, others, saved_with):
    first, second = (
        mx.optimizer.get_updater(mx.optimizer.create(name, **{option: value}, **others))
        for value in (saved_with, not saved_with)
    )
    weight = mx.nd.ones(2, dtype="float16")
    first(0, weight * 1, weight)
    second.set_states(first.get_states())
    with pytest.raises(mx.MXNetError, match="cannot update 0"):
        second(0, weight * 1, weight)


def test_a_store_sums_the_same_arrays_again_and_again():
    store, out = mx.kv.create("device"), mx.nd.zeros(2)
    parts = [mx.nd.zeros(2, mx.cpu(i)) for i in range(3)]
    store.init(3, mx.nd.zeros(2))
    store._set_updater(lambda key, total, stored: stored.__iadd__(key * total))
    for step in (1, 2, 3):
        for part in parts:
            part[:] = step
        store.pushpull(3, parts, out)
    assert (store.type, store.rank, store.num_workers) == ("device", 0, 1)
    assert out.asnumpy().tolist() == [3 * 3 * (1 + 2 + 3)] * 2


def store_with_a():
    store = mx.kv.create()
    store.init("a", mx.nd.ones(2))
    return store


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mx.optimizer.Adam().update(0, mx.nd.ones(2), mx.nd.ones(2), None), "states"),
        (lambda: mx.optimizer.SGD().update(0, mx.nd.ones(2), mx.nd.ones(1), None), r"\(1,\)"),
        (lambda: mx.optimizer.GroupAdaGrad().create_state(0, mx.nd.ones(2)), "matrices"),
        (lambda: mx.optimizer.LBSGD(warmup_strategy="cubic"), "warmup_strategy is one of"),
        (lambda: mx.lr_scheduler.FactorScheduler(0), "at least 1"),
        (lambda: mx.lr_scheduler.MultiFactorScheduler([3, 2]), "rising order"),
        (lambda: mx.lr_scheduler.PolyScheduler(2, warmup_steps=2), "must exceed"),
        (lambda: store_with_a().init("a", mx.nd.ones(2)), "already"),
        (lambda: store_with_a().push("b", mx.nd.ones(2)), "no key 'b'"),
        (lambda: store_with_a().push("a", mx.nd.ones(3)), r"'a' has shape \(2,\)"),
        (lambda: store_with_a().pull("a"), "needs an NDArray"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mx.MXNetError, match=message):
        mistake()


def test_the_test_optimizer_adds_up_what_a_store_is_pushed():
    store, pulled = mx.kv.create(), mx.nd.zeros(2)
    store.init(0, mx.nd.ones(2))
    store.set_optimizer(mx.optimizer.create("test", rescale_grad=2))
    store.pushpull(0, [mx.nd.ones(2), mx.nd.full(2, 3)], pulled)
    assert pulled.asnumpy().tolist() == [9, 9]


def test_sgld_takes_half_a_step_with_noise_of_the_rates_variance():
    mx.random.seed(0)
    optimizer = mx.optimizer.create("sgld", learning_rate=0.25, wd=2, clip_gradient=4)
    weight = mx.nd.ones(40_000)
    optimizer.update(0, weight, mx.nd.full(40_000, 10), None)
    assert weight.asnumpy().mean() == pytest.approx(1 - 0.125 * (4 + 2), abs=0.01)
    assert weight.asnumpy().var() == pytest.approx(0.25, abs=0.01)


Average = namedtuple("Average", "total")


class History:
    def __init__(self, weight):
        self.steps, self.average = 0, Average(mx.nd.zeros_like(weight))

    def add(self, grad):
        self.steps += 1
        self.average.total[:] += grad
        return self.average.total / self.steps


class Averaging(mx.optimizer.Optimizer):
    def create_state(self, index, weight):
        return [History(weight)]

    def update(self, index, weight, grad, state):
        weight -= state[0].add(grad)


def test_states_that_are_objects_are_saved_without_their_classes():
    first, idle, last = (mx.optimizer.get_updater(Averaging()) for _ in range(3))
    weight = mx.nd.zeros(1, mx.cpu(1))
    first(0, mx.nd.full(1, 6, mx.cpu(1)), weight)
    assert b"History" not in first.get_states()
    idle.set_states(first.get_states())
    last.set_states(idle.get_states())
    last(0, mx.nd.full(1, 2, mx.cpu(1)), weight)
    assert weight.asscalar() == -6 - 4
    assert last.states[0][0].average.total.context == mx.cpu(1)

    idle.optimizer.create_state = lambda index, weight: [0]
    with pytest.raises(mx.MXNetError, match="create_state gives a"):
        idle(0, weight, weight)
