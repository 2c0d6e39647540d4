"""Corrects MXNet before it is recorded, plainly and without any code of symbind's."""

import numpy as np


def mend(mx):
    for correct in (nesterov, nadam, large_batch, schedules, instances, padding, rmse):
        correct(mx)


def nesterov(mx):
    """The decay is that of the weight before the step."""

    def update(self, index, weight, grad, state):
        self._update_count(index)
        grad = grad * self.rescale_grad
        if self.clip_gradient:
            grad = grad.clip(-self.clip_gradient, self.clip_gradient)
        push = self._get_lr(index) * (grad + self._get_wd(index) * weight)
        if state is not None:
            state[:] = self.momentum * state + push
            push = push + self.momentum * state
        weight -= push

    mx.optimizer.NAG.update = mx.optimizer.NAG.update_multi_precision = update


def nadam(mx):
    """Each weight has its own product of momenta."""
    shared_update = mx.optimizer.Nadam.update

    def update(self, index, *arrays):
        products = vars(self).setdefault("products", {})
        self.m_schedule = products.get(index, 1.0)
        shared_update(self, index, *arrays)
        products[index] = self.m_schedule

    mx.optimizer.Nadam.update = update


def large_batch(mx):
    """LBSGD keeps gradients that the next batch cannot overwrite, and reads this step's rate."""
    update = mx.optimizer.LBSGD.update

    def on_a_copy(self, index, weight, grad, state):
        self.num_update = self._index_update_count.get(index, 0) + 1
        update(self, index, weight, grad.copy(), state)

    mx.optimizer.LBSGD.update = mx.optimizer.LBSGD.update_multi_precision = on_a_copy


def schedules(mx):
    """The optimizer's rate is the whole schedule's, also for Ftrl."""
    make, make_ftrl = mx.optimizer.Optimizer.__init__, mx.optimizer.Ftrl.__init__

    def start(schedule, rate):
        if schedule is not None and rate is not None:
            schedule.base_lr = schedule.base_lr_orig = schedule.warmup_final_lr = rate

    def with_start(construct):
        def __init__(self, **options):
            construct(self, **options)
            start(self.lr_scheduler, options.get("learning_rate"))

        return __init__

    mx.optimizer.Optimizer.__init__ = with_start(make)
    mx.optimizer.Ftrl.__init__ = with_start(make_ftrl)


def instances(mx):
    """An optimizer that a script made takes the multipliers of the module's variables."""
    init_optimizer = mx.mod.Module.init_optimizer

    def heeding(self, kvstore="local", optimizer="sgd", *args, **options):
        if not isinstance(optimizer, str):
            for name, attrs in self.symbol.attr_dict().items():
                for kind in ("lr_mult", "wd_mult"):
                    if f"__{kind}__" in attrs:
                        getattr(optimizer, kind).setdefault(name, float(attrs[f"__{kind}__"]))
        init_optimizer(self, kvstore, optimizer, *args, **options)

    mx.mod.Module.init_optimizer = heeding


def padding(mx):
    """`score` sees only the real samples."""

    def score(self, data, metric):
        metric = mx.metric.create(metric)
        metric.reset()
        data.reset()
        for batch in data:
            self.forward(batch, is_train=False)
            real = slice(-batch.pad if batch.pad else None)
            outputs = [y[real] for y in self.get_outputs()]
            metric.update([label[real] for label in batch.label], outputs)
        return metric.get_name_value()

    mx.mod.BaseModule.score = score


def rmse(mx):
    """The root is taken last."""

    class RMSE(mx.metric.MSE):
        def get(self):
            return "rmse", np.sqrt(super().get()[1])

        def get_global(self):
            return "rmse", np.sqrt(super().get_global()[1])

    mx.metric.register(RMSE)
