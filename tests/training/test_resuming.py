"""A run that is stopped and resumed equals an unbroken one, and `.states` files are safe."""

import pickle
import random
from pathlib import Path

import numpy as np
import pytest

import symbind as mx
from tests.training.programs.parts import by_name, mlp, mlp_data, weights

pytestmark = pytest.mark.filterwarnings("error:.*was saved with other values")

VERSION_1 = Path(__file__).with_name("version-1.states")


def noisy_net():
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=6, name="fc1")
    net = mx.sym.Dropout(mx.sym.BatchNorm(net, name="bn"), p=0.3)
    return mx.sym.SoftmaxOutput(
        mx.sym.FullyConnected(net, num_hidden=3, name="fc2"), name="softmax"
    )


class Halving(mx.lr_scheduler.LRScheduler):
    """It cannot work its rate out from `num_update` alone."""

    def __init__(self):
        super().__init__()
        self.seen = 0

    def __call__(self, num_update):
        if num_update != self.seen:
            self.seen, self.base_lr = num_update, self.base_lr * 0.8
        return self.base_lr


@mx.optimizer.register
class Counting(mx.optimizer.Optimizer):
    def __init__(self, **options):
        super().__init__(**options)
        self.calls = 0

    def create_state(self, index, weight):
        return {"sum": mx.nd.zeros_like(weight), "seen": [0]}

    def update(self, index, weight, grad, state):
        self._update_count(index)
        self.calls += 1
        state["sum"] += grad
        state["seen"][0] += 1
        weight -= self._get_lr(index) * state["sum"] / (state["seen"][0] + self.calls)


def train(module, optimizer, schedule, first, last, **callbacks):
    options = {"learning_rate": 0.1, "wd": 0.01, "lr_scheduler": schedule()}
    data = mlp_data(mx, shuffle=True, last_batch_handle="roll_over")
    module.fit(
        data,
        mlp_data(mx, 8, shuffle=True),
        optimizer=optimizer,
        optimizer_params=options | ({"momentum": 0.9} if optimizer in ("sgd", "lars") else {}),
        initializer=mx.init.Xavier(),
        begin_epoch=first,
        num_epoch=last,
        **callbacks,
    )
    return weights(module)


def seed(number):
    mx.random.seed(number)
    np.random.seed(number)


def stairs():
    return mx.lr_scheduler.FactorScheduler(2, 0.7)


@pytest.mark.parametrize(
    ("optimizer", "schedule", "contexts", "saves_in_callback"),
    [
        ("sgd", stairs, 2, True),
        ("adam", lambda: mx.lr_scheduler.CosineScheduler(12, 0.1, warmup_steps=3), 1, False),
        ("nadam", stairs, 1, True),
        ("lars", stairs, 1, False),
        ("counting", Halving, 1, False),
    ],
)
def test_resuming_twice_equals_an_unbroken_run(
    optimizer, schedule, contexts, saves_in_callback, tmp_path
):
    prefix, context = tmp_path / "run", list(map(mx.cpu, range(contexts)))
    seed(1)
    expected = train(mx.mod.Module(noisy_net(), context=context), optimizer, schedule, 0, 4)

    seed(1)
    module = mx.mod.Module(noisy_net(), context=context)
    for first, last in [(0, 2), (2, 3), (3, 4)]:
        save = mx.callback.module_checkpoint(module, prefix, save_optimizer_states=True)
        callback = save if saves_in_callback else None
        found = train(module, optimizer, schedule, first, last, epoch_end_callback=callback)
        if not saves_in_callback:
            save(last - 1)
        seed(99)
        module = mx.mod.Module.load(prefix, last, load_optimizer_states=True, context=context)
    np.testing.assert_equal(found, expected)


def test_a_bucketing_module_resumes(tmp_path):
    def same_net(key):
        return noisy_net(), ["data"], ["softmax_label"]

    seed(1)
    expected = train(mx.mod.BucketingModule(same_net, 1), "adam", stairs, 0, 2)
    seed(1)
    train(module := mx.mod.BucketingModule(same_net, 1), "adam", stairs, 0, 1)
    module.save_checkpoint(tmp_path / "run", 1, save_optimizer_states=True)
    module = mx.mod.BucketingModule.load(tmp_path / "run", 1, same_net, 1, True)
    np.testing.assert_equal(train(module, "adam", stairs, 1, 2), expected)


def fitted(optimizer="adam", symbol=None, **options):
    module = mx.mod.Module(mlp(mx) if symbol is None else symbol)
    options = {"optimizer": optimizer, "optimizer_params": options, "initializer": by_name(mx)}
    module.fit(mlp_data(mx), num_epoch=1, **options)
    return module


def test_a_script_that_changes_its_rate_on_resuming_gets_that_rate(tmp_path):
    fitted(learning_rate=0.1, lr_scheduler=stairs()).save_checkpoint(tmp_path / "run", 1, True)
    module = mx.mod.Module.load(tmp_path / "run", 1, True)
    module.bind([("data", (8, 4))])
    module.init_optimizer("local", "adam", {"learning_rate": 0.5, "lr_scheduler": stairs()})
    assert module._optimizer.learning_rate == pytest.approx(0.5 * 0.7)


def test_a_file_of_version_1_still_opens():
    module = fitted()
    expected = module._updater.states
    module.init_optimizer(optimizer="adam", force_init=True)
    module.load_optimizer_states(VERSION_1)
    assert module._optimizer.num_update == 3
    for index, states in expected.items():
        np.testing.assert_allclose(module._updater.states[index], states, rtol=1e-3, atol=1e-8)


def mixed_updater():
    schedule = mx.lr_scheduler.FactorScheduler(1, 0.7)
    options = {"learning_rate": 0.1, "lr_scheduler": schedule, "multi_precision": True}
    return mx.optimizer.get_updater(mx.optimizer.SGD(momentum=0.9, **options))


def mixed_steps(updater, arrays, count):
    for _ in range(count):
        updater([0, 1], [x * x for x in arrays], arrays)
    return arrays


def mixed_weights():
    return [mx.nd.array([0.3, -0.7], dtype=dtype) for dtype in ("float16", "float32")]


def test_float16_states_of_version_1_resume_exactly():
    """The file is from three such steps of the release whose states began with the float32 copy."""
    unbroken, idle, first, second = (mixed_updater() for _ in range(4))
    expected = mixed_steps(unbroken, mixed_weights(), 5)
    found = mixed_steps(mixed_updater(), mixed_weights(), 3)
    idle.set_states(VERSION_1.with_stem("version-1-float16").read_bytes())
    for saved, resumed in [(idle, first), (first, second)]:
        resumed.set_states(saved.get_states())
        mixed_steps(resumed, found, 1)
    for ours, theirs in zip(
        [*found, *second.states[0]], [*expected, *unbroken.states[0]], strict=True
    ):
        np.testing.assert_array_equal(ours.asnumpy(), theirs.asnumpy())


def test_states_that_do_not_fit_are_refused(tmp_path):
    path, content = tmp_path / "x.states", VERSION_1.read_bytes()
    for module, stored, message in [
        (fitted(), pickle.dumps({0: None}), "it is a pickle"),
        (fitted(), b"", "it is empty"),
        (fitted(), content.replace(b"states 1", b"states 2", 1), "a later release"),
        (fitted("sgd"), content, "of Adam, not of SGD"),
        (fitted(symbol=noisy_net()), content, "'fc2_weight', not 'bn_gamma'"),
    ]:
        path.write_bytes(stored)
        with pytest.raises(mx.MXNetError, match=f"x.states: .*{message}"):
            module.load_optimizer_states(path)


def test_any_damage_is_noticed():
    updater, content = mx.optimizer.get_updater(mx.optimizer.Adam()), VERSION_1.read_bytes()
    for at in random.Random(0).sample(range(len(content)), 100):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 64]) + content[at + 1 :]):
            with pytest.raises(mx.MXNetError, match="Cannot load optimizer states"):
                updater.set_states(damaged)
    assert updater.states == {}


def test_fit_never_goes_on_without_the_states_that_were_asked_for(tmp_path):
    fitted().save_checkpoint(tmp_path / "run", 1)
    module = mx.mod.Module.load(tmp_path / "run", 1, load_optimizer_states=True)
    for _ in range(2):
        with pytest.raises(mx.MXNetError, match=r"run-0001\.states"):
            module.fit(mlp_data(mx), num_epoch=1)


def test_a_failed_save_leaves_the_whole_old_checkpoint(tmp_path):
    fitted("sgd").save_checkpoint(tmp_path / "run", 1)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    (tmp_path / "run-0001.states").mkdir()
    with pytest.raises(mx.MXNetError, match="Cannot write"):
        fitted(symbol=noisy_net()).save_checkpoint(tmp_path / "run", 1, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


def test_states_that_an_earlier_save_left_behind_are_noticed(tmp_path):
    module = fitted()
    module.save_checkpoint(tmp_path / "run", 1, save_optimizer_states=True)
    module.fit(mlp_data(mx), num_epoch=1)
    module.save_checkpoint(tmp_path / "run", 1)
    complaint = r"run-0001\.states was saved with other values of fc1_"
    with pytest.raises(mx.MXNetError, match=complaint):
        mx.mod.Module.load(tmp_path / "run", 1, load_optimizer_states=True)
    with pytest.warns(UserWarning, match=complaint):
        module.load_optimizer_states(tmp_path / "run-0001.states")


def test_weights_that_a_checkpoint_lacks_are_reported(tmp_path):
    mx.model.save_checkpoint(tmp_path / "run", 0, mlp(mx), {"fc1_weight": mx.nd.ones((5, 4))}, {})
    with pytest.warns(UserWarning, match="fc1_bias, fc2_weight, fc2_bias"):
        mx.mod.Module.load(tmp_path / "run", 0).bind([("data", (1, 4))])
