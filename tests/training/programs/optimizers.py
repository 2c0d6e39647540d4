"""Programs for optimizers, their schedules, and metrics."""

import functools

import numpy as np

from tests.training.programs.parts import (
    PROGRAMS,
    by_name,
    classes,
    mlp,
    mlp_data,
    noise,
    program,
    scores,
    weights,
)


def fit_with(optimizer, options, mx, folder):
    schedule = mx.lr_scheduler.FactorScheduler(step=4, factor=0.5)
    shared = {"learning_rate": 0.05, "wd": 0.02, "lr_scheduler": schedule}
    module = mx.mod.Module(mlp(mx))
    module.fit(
        mlp_data(mx),
        optimizer=optimizer,
        optimizer_params={**shared, **options},
        initializer=by_name(mx),
        num_epoch=3,
    )
    return {**weights(module), **scores(module.score(mlp_data(mx), ["acc", "ce"]))}


OPTIMIZERS = {
    "sgd": ("sgd", {}),
    "sgd_momentum": ("sgd", {"momentum": 0.9}),
    "nag": ("nag", {"momentum": 0.9}),
    "nag_plain": ("nag", {}),
    "adam": ("adam", {"beta1": 0.8}),
    "adagrad": ("adagrad", {}),
    "adadelta": ("adadelta", {"rho": 0.8}),
    "rmsprop": ("rmsprop", {"clip_weights": 0.45}),
    "rmsprop_centered": ("rmsprop", {"centered": True}),
    "adamax": ("adamax", {}),
    "nadam": ("nadam", {}),
    "ftrl": ("ftrl", {}),
    "ftml": ("ftml", {}),
    "signum": ("signum", {"wd_lh": 0.01}),
    "lamb": ("lamb", {"upper_bound": 1.0}),
    "lars": ("lars", {"momentum": 0.9, "eta": 0.5}),
    "lbsgd": ("lbsgd", {"momentum": 0.9, "batch_scale": 2, "updates_per_epoch": 1}),
    "lbsgd_lars": ("lbsgd", {"warmup_strategy": "lars"}),
    "dcasgd": ("dcasgd", {"lamda": 50}),
}
for _name, (_optimizer, _options) in OPTIMIZERS.items():
    PROGRAMS[f"fit_{_name}"] = functools.partial(fit_with, _optimizer, _options)
    _clipped = {**_options, "clip_gradient": 0.03}
    PROGRAMS[f"fit_{_name}_clipped"] = functools.partial(fit_with, _optimizer, _clipped)


@program
def own_optimizer(mx, folder):
    @mx.optimizer.register
    class Smoothed(mx.optimizer.Optimizer):
        def create_state(self, index, weight):
            return mx.nd.zeros(weight.shape, weight.context)

        def update(self, index, weight, grad, state):
            self._update_count(index)
            state[:] = 0.5 * state + grad * self.rescale_grad + self._get_wd(index) * weight
            weight[:] -= self._get_lr(index) * state / self._index_update_count[index]

    return fit_with("smoothed", {}, mx, folder)


@program
def optimizer_instance(mx, folder):
    """An instance heeds the variables' multipliers, is not rescaled, and decays biases too."""

    class Doubled(mx.optimizer.Adam):
        def update(self, index, weight, grad, state):
            super().update(index, weight, grad * 2, state)

    optimizer = Doubled(learning_rate=0.01, wd=0.1)
    optimizer.set_lr_mult({"fc2_bias": 0.0})
    module = mx.mod.Module(mlp(mx))
    module.fit(mlp_data(mx), optimizer=optimizer, initializer=by_name(mx), num_epoch=2)
    return weights(module)


@program
def group_adagrad(mx, folder):
    update = mx.optimizer.get_updater(mx.optimizer.contrib.GroupAdaGrad(clip_gradient=0.5))
    table = mx.nd.array(noise("table", 3, 4))
    for step in range(3):
        update(0, mx.nd.array(noise(f"grad {step}", 3, 4)), table)
    return {"table": table.asnumpy(), "history": update.states[0].asnumpy()}


@program
def optimizer_of_many_weights(mx, folder):
    """A subclass in the style of MXNet's later optimizers, which take lists of indices."""

    @mx.optimizer.register
    class Listed(mx.optimizer.SGD):
        def update_multi_precision(self, index, weight, grad, state):
            if not isinstance(index, list | tuple):
                index, weight, grad = [index], [weight], [grad]
            self._update_count(index)
            rates, decays = self._get_lrs(index), self._get_wds(index)
            for at, array in enumerate(weight):
                options = {"lr": rates[at], "wd": decays[at], "lazy_update": self.lazy_update}
                mx.nd.sgd_update(array, grad[at], out=array, **options)

        def set_wd_mult(self, given):
            assert self.aggregate_num >= 0 and not self.param_dict
            super().set_wd_mult(dict.fromkeys(self.sym_info[1][2:], 3.0))

    module = mx.mod.Module(mlp(mx))
    options = {"wd": 0.1, "lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.1)}
    setup = {"optimizer": "listed", "optimizer_params": options, "initializer": by_name(mx)}
    module.fit(mlp_data(mx), num_epoch=2, **setup)
    return weights(module)


@program
def schedules(mx, folder):
    kinds, warm = mx.lr_scheduler, {"base_lr": 0.4, "warmup_steps": 3, "warmup_begin_lr": 0.1}
    found = {}
    for rate in (None, 0.2):
        for schedule in (
            kinds.FactorScheduler(2, 0.5, stop_factor_lr=0.02, **warm),
            kinds.MultiFactorScheduler([4, 5, 9], 0.1, warmup_mode="constant", **warm),
            kinds.PolyScheduler(10, pwr=3, final_lr=0.01, **warm),
            kinds.CosineScheduler(10, final_lr=0.01, **warm),
        ):
            mx.optimizer.SGD(learning_rate=rate, lr_scheduler=schedule)
            found[f"{type(schedule).__name__} {rate}"] = np.array([schedule(i) for i in range(14)])
    return found


@program
def metrics(mx, folder):
    def chances(name, count):
        return np.exp(noise(name, 30, count)) / np.exp(noise(name, 30, count)).sum(1)[:, None]

    kinds = {
        "many": lambda name: (classes(name, 5, 30), chances(name, 5)),
        "two": lambda name: (classes(name, 2, 30), chances(name + "!", 2)),
        "real": lambda name: (noise(name, 30, 1), noise(name, 30, 1) + noise(name + "!", 30, 1)),
    }
    cases = [
        *[("many", name, {}) for name in ("acc", "ce", "nll_loss", "pcc", "loss")],
        ("many", "top_k_accuracy", {"top_k": 3}),
        *[("many", "perplexity", {"ignore_label": label}) for label in (None, 1)],
        *[("two", name, {"average": a}) for name in ("f1", "mcc") for a in ("macro", "micro")],
        *[("real", name, {}) for name in ("mae", "mse", "rmse")],
        ("real", "pearsonr", {"average": "macro"}),
    ]
    found = {}
    for kind, name, options in cases:
        metric = mx.metric.create(name, **options)
        for index in range(4):
            if index == 2:
                metric.reset_local()
            label, pred = map(mx.nd.array, kinds[kind](f"batch{index}"))
            metric.update([label], [pred])
        key = f"{metric.get()[0]} {list(options.values())}"
        found[key] = np.array([metric.get()[1], metric.get_global()[1]])
    return found
