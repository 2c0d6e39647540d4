"""From the gradients of every context and worker to new parameters on each."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from symbind import autograd, horovod
from symbind import kvstore as stores
from symbind import optimizer as optimizers
from symbind.base.errors import BadValue, listed
from symbind.formats import files
from symbind.gluon._errors import Mismatch, StaleGradient
from symbind.gluon.parameter import Parameter
from symbind.ndarray import NDArray
from symbind.optimizer import Optimizer

Parameters = Mapping[str, Parameter] | Iterable[Parameter]


class Trainer:
    """Applies an optimizer to parameters, after `backward` has stored their gradients.

    `kvstore` adds gradients up over contexts and workers. Each process then updates its first
    context's copy and spreads that, so `update_on_kvstore` changes nothing. With `kvstore=None`,
    each context's copy follows its own gradient. All workers start from the first one's values.
    """

    def __init__(
        self,
        params: Parameters,
        optimizer: Optimizer | str,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        # Subclasses, such as Horovod's own, use these fields, so they have MXNet's names.
        self._params = _in_order(params)
        if isinstance(optimizer, Optimizer) and optimizer_params:
            raise Mismatch("optimizer_params are for an optimizer that is given by its name")
        self._optimizer = optimizers.create(optimizer, **optimizer_params or {})  # type: ignore[arg-type]
        self._scale = self._optimizer.rescale_grad
        self._optimizer.param_dict = self._by_key = dict(enumerate(self._params))
        self._updaters = [optimizers.get_updater(self._optimizer)]
        is_named = bool(kvstore) and isinstance(kvstore, str)
        self._store: Any = stores.create(kvstore) if is_named else kvstore or None
        self._kvstore: Any = None  # the store, once there is something to add up
        self._update_on_kvstore = update_on_kvstore
        if is_named and isinstance(self._store, stores.KVStore):
            self._store._set_updater(self._updaters[0])
        if compression_params and self._store:
            self._store.set_gradient_compression(compression_params)
        if self._store and self._store.num_workers > 1:
            for index, parameter in enumerate(self._params):
                parameter.when_initialized(partial(_synchronize, self._store, index))

    def _init_kvstore(self) -> None:
        if self._kvstore or not (store := self._store):
            return
        if self._update_on_kvstore and not store.is_capable(store.OPTIMIZER):
            raise BadValue(f"The store {store.type} runs no optimizer; see update_on_kvstore")
        if store.num_workers > 1 or any(len(x._data or ()) > 1 for x in self._params):
            self._kvstore, self._update_on_kvstore = store, False

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """`allreduce_grads`, and then `update`."""
        if not ignore_stale_grad:
            self._require_fresh()
        self.allreduce_grads()
        self.update(batch_size, ignore_stale_grad=True)

    def allreduce_grads(self) -> None:
        """Replace each gradient by its sum over all contexts and workers."""
        with autograd.pause():
            self._allreduce_grads()

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Take a step along the gradients, divided by `batch_size`.

        One that `backward` has not reached since the last step is an error, or else is skipped.
        """
        optimizer = self._optimizer  # Other trainers may share it, now or later.
        own_scale, optimizer.rescale_grad = optimizer.rescale_grad, self._scale / batch_size
        optimizer.param_dict = self._by_key
        try:
            with autograd.pause():
                self._update(ignore_stale_grad)
        finally:
            optimizer.rescale_grad = own_scale

    def save_states(self, fname: files.Destination) -> None:
        """Write the optimizer's states and step counts."""
        files.write(fname, self._updaters[0].get_states())

    def load_states(self, fname: files.Source) -> None:
        self._updaters[0].set_states(files.read_bytes(fname))

    def _learning(self) -> dict[int, Parameter]:
        return {index: x for index, x in enumerate(self._params) if x._grad is not None}

    def _require_fresh(self) -> None:
        learning = [x for x in self._params if x.grad_req != "null"]
        if stale := [x.name for x in learning if not all(map(_is_fresh, x.list_data()))]:
            raise StaleGradient(
                f"backward has not reached {listed(stale)} since the last step. "
                "If the model uses only some of its parameters, pass ignore_stale_grad=True."
            )

    def _allreduce_grads(self) -> None:
        self._init_kvstore()
        if (store := self._kvstore) is None:
            return
        is_alone = store.num_workers == 1
        shared = {
            i: x for i, x in self._learning().items() if not is_alone or len(x.list_data()) > 1
        }
        if not shared:
            return
        for parameter in shared.values():
            self._clear_stale_parts(parameter, is_alone)
        keys, grads = list(shared), [parameter.list_grad() for parameter in shared.values()]
        for total, parts in zip(store.totals(keys, grads), grads, strict=True):
            total.copyto(parts[0])
        store.spread(keys, grads)

    @staticmethod
    def _clear_stale_parts(parameter: Parameter, is_alone: bool) -> None:
        """A context that had no share of this batch adds nothing, and still takes the step."""
        arrays = parameter.list_data()
        if is_alone and not any(map(_is_fresh, arrays)):
            return
        for array, grad in zip(arrays, parameter.list_grad(), strict=True):
            if not _is_fresh(array) and parameter.grad_req == "write":
                grad[:] = 0
            array._fresh_grad = True

    def _update(self, ignore_stale_grad: bool = False) -> None:
        if not ignore_stale_grad:
            self._require_fresh()
        indices, grads, weights, copies = [], [], [], {}
        for index, parameter in self._learning().items():
            arrays = parameter.list_data()
            for place, (array, grad) in enumerate(zip(arrays, parameter.list_grad(), strict=True)):
                if _is_fresh(array) and (place == 0 or self._store is None):
                    indices.append(key := index + place * len(self._params))
                    grads.append(grad)
                    weights.append(array)
                    self._by_key[key] = parameter
                array._fresh_grad = False
            if len(arrays) > 1 and self._store is not None:
                copies[index] = arrays
        self._updaters[0](indices, grads, weights)
        if copies:
            self._store.spread(list(copies), list(copies.values()))


class DistributedTrainer(Trainer):
    """A Gluon `Trainer` that follows the mean gradient of all ranks, from rank 0's parameters.

    The last three arguments are hints that are not needed here.
    """

    def __init__(
        self,
        params: Parameters,
        optimizer: Optimizer | str,
        optimizer_params: Mapping[str, Any] | None = None,
        gradient_predivide_factor: float = 1.0,
        prefix: str | None = None,
        num_groups: int = 0,
    ) -> None:
        if isinstance(optimizer, horovod.DistributedOptimizer):  # It has divided the scale itself.
            super().__init__(params, optimizer._optimizer, optimizer_params, "horovod")
        else:
            super().__init__(params, optimizer, optimizer_params, "horovod")
            self._scale /= horovod.size()


def _synchronize(store: Any, key: int, copies: list[NDArray]) -> None:
    store.synchronize([key], [copies])


def _is_fresh(array: NDArray) -> bool:
    return array._fresh_grad


def _in_order(params: Parameters) -> list[Parameter]:
    """By name if they have keys, so that all workers and all runs number them alike."""
    given = [params[name] for name in sorted(params)] if isinstance(params, Mapping) else params
    if not isinstance(given, Iterable):
        raise BadValue(f"A Trainer takes a list or dict of parameters, not {type(given).__name__}")
    parameters = list(dict.fromkeys(given))
    if strays := [type(x).__name__ for x in parameters if not isinstance(x, Parameter)]:
        raise BadValue(f"A Trainer takes parameters, not {strays[0]}")
    return parameters
