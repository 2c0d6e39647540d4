"""From the gradients of every context and worker to new weights on each."""

import math
import warnings
from typing import Any

import numpy as np

from symbind import kvstore as stores
from symbind import ndarray
from symbind import optimizer as optimizers
from symbind.base import MXNetError
from symbind.compiler.build import Buckets
from symbind.horovod import DistributedOptimizer
from symbind.module.executor_group import ExecutorGroup
from symbind.ndarray import NDArray
from symbind.optimizer import Optimizer


class Trainer:
    """An optimizer with its states, which modules that share weights also share.

    The store only adds gradients up. Each process then updates its first context's weights and
    copies them to the others, so states are held once, and fit any number of contexts or workers.
    """

    def __init__(self, group: ExecutorGroup, kvstore: Any, optimizer: Any, options: Any) -> None:
        if isinstance(optimizer, DistributedOptimizer):
            kvstore, optimizer = "horovod", optimizer._optimizer
        is_given = isinstance(kvstore, stores.KVStoreBase)
        self.store: stores.KVStoreBase = kvstore if is_given else stores.create(kvstore or "local")
        if group.synchronizes and self.store.num_workers > 1:
            raise MXNetError(
                "SyncBatchNorm cannot measure the batches of several workers together. "
                "Use BatchNorm, which measures each by itself, or train in one process."
            )
        self._indices = {name: index for index, name in enumerate(group.param_names)}
        names: dict[Any, str] = dict(enumerate(group.param_names))
        scale = 1 / (group.batch_size * self.store.num_workers)
        if isinstance(optimizer, Optimizer):
            optimizer._heed(group.symbol)
            if not math.isclose(optimizer.rescale_grad, scale):
                warnings.warn(
                    f"This optimizer's rescale_grad is {optimizer.rescale_grad}. Gradients are "
                    f"sums over samples, so their mean would need {scale}.",
                    stacklevel=3,
                )
        else:
            defaults = {"rescale_grad": scale, "sym": group.symbol, "param_idx2name": names}
            optimizer = optimizers.create(optimizer, **defaults | dict(options or ()))
        self.updater = optimizers.Updater(optimizer, names)
        if not is_given and isinstance(self.store, stores.KVStore):
            self.store._set_updater(self.updater)  # Scripts save the states through the store.
        self.store.synchronize(
            [*group.param_names, *group.aux_names], [*group.param_arrays, *group.aux_arrays]
        )

    def buckets(self, group: ExecutorGroup) -> Buckets:
        """The weights whose gradients `step` sends off together, in the order that it does."""
        learning = self._learning(group)
        buckets = self.store._buckets(list(learning), [xs[0] for xs, _ in learning.values()])
        return tuple(tuple(map(str, bucket)) for bucket in buckets)

    def step(self, group: ExecutorGroup) -> None:
        learning = self._learning(group)
        indices = [self._indices[name] for name in learning]
        copies = [weights for weights, _ in learning.values()]
        totals = self.store.totals(list(learning), [grads for _, grads in learning.values()])
        self.updater(indices, totals, [weights[0] for weights in copies])
        self.store.spread(list(learning), copies)

    def pool_statistics(self, group: ExecutorGroup) -> None:
        """Give each auxiliary state its mean over all contexts and workers."""
        if self.store.num_workers == 1:
            return
        named = zip(group.aux_names, group.aux_arrays, strict=True)
        states = {name: xs for name, xs in named if np.issubdtype(xs[0].dtype, np.floating)}
        # In float64, so that a state which is the same everywhere stays exactly as it is.
        means = [np.mean([x.asnumpy() for x in xs], 0, np.float64) for xs in states.values()]
        totals = self.store.totals(list(states), [[ndarray.array(x, dtype=x.dtype)] for x in means])
        for copies, total in zip(states.values(), totals, strict=True):
            for copy in copies:
                copy[:] = total.asnumpy() / self.store.num_workers

    def _learning(self, group: ExecutorGroup) -> dict[str, tuple[list[NDArray], list[Any]]]:
        """`group.gradients()` in one order for all groups, as workers may be in different ones."""
        found = group.gradients()
        order = {name: self._indices.setdefault(name, len(self._indices)) for name in found}
        return {name: found[name] for name in sorted(found, key=order.__getitem__)}
