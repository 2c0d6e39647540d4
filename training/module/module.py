"""The module of one symbol."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence
from typing import Any, Self

from symbind import ndarray
from symbind.base import MXNetError
from symbind.base.errors import BadType, listed
from symbind.context import Context, cpu
from symbind.formats import files
from symbind.initializer import InitDesc
from symbind.io import DataDesc
from symbind.io.batches import described
from symbind.kvstore import KVStoreBase
from symbind.metric import EvalMetric
from symbind.module import checkpoints
from symbind.module.base_module import (
    DEFAULT_INITIALIZER,
    DEFAULT_OPTIMIZER_PARAMS,
    BaseModule,
    Params,
)
from symbind.module.checkpoints import Weights
from symbind.module.executor_group import ExecutorGroup, joined
from symbind.module.roles import Roles
from symbind.module.trainer import Trainer
from symbind.ndarray import NDArray
from symbind.optimizer import Optimizer, Updater, storage
from symbind.runtime import seeds
from symbind.symbol import Symbol


class Module(BaseModule):
    """A symbol with its weights and optimizer.

    Every argument that is not named as data, label or state is a weight. With a list of contexts,
    each takes a share of every batch, in proportion to `work_load_list`. Under a SyncBatchNorm the
    first takes it all.
    """

    _symbol: Symbol

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Context | Sequence[Context] | None = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: object = None,
        compression_params: object = None,
    ) -> None:
        super().__init__(logger)
        if not isinstance(symbol, Symbol):
            raise MXNetError(f"A module needs a Symbol, not {type(symbol).__name__}")
        if compression_params:
            raise MXNetError("symbind does not compress gradients. See docs/differences.md.")
        self._symbol = symbol
        self._roles = Roles.of(symbol, data_names, label_names, state_names, fixed_param_names)
        self._context = list(context) if isinstance(context, Sequence) else [context or cpu()]
        self._work_load_list = list(work_load_list or [1] * len(self._context))
        if len(self._work_load_list) != len(self._context) or not sum(self._work_load_list) > 0:
            raise MXNetError(
                f"The loads {self._work_load_list} do not fit contexts {self._context}"
            )
        if self._roles.synchronizes:
            self._context, self._work_load_list = self._context[:1], [1]
        self._group: ExecutorGroup | None = None
        self._trainer: Trainer | None = None
        # What `load` read, and once bound the first context's own arrays. Scripts use these names.
        self._arg_params: dict[str, NDArray] = {}
        self._aux_params: dict[str, NDArray] = {}
        self._waiting_states: str | None = None  # a file, until there is an optimizer to take it

    @classmethod
    def load(
        cls, prefix: str, epoch: int, load_optimizer_states: bool = False, **kwargs: Any
    ) -> Self:
        """A module with a checkpoint's symbol and weights. `kwargs` go to the constructor."""
        symbol, args, auxs = checkpoints.load_checkpoint(prefix, epoch)
        module = cls(symbol, **kwargs)
        states = checkpoints.states_file(prefix, epoch, args) if load_optimizer_states else None
        module._hold((args, auxs), states)
        return module

    def _hold(self, weights: Weights, states_file: str | None) -> None:
        self._arg_params, self._aux_params = weights
        self._waiting_states = states_file
        self.params_initialized = True

    def save_checkpoint(
        self,
        prefix: str,
        epoch: int,
        save_optimizer_states: bool = False,
        remove_amp_cast: bool = True,
    ) -> None:
        """Write the symbol, the weights and perhaps the optimizer's states: all, or none."""
        args, auxs = self.get_params()
        states = self._resumable_state(args) if save_optimizer_states else None
        weights = checkpoints.tagged(args, auxs)
        checkpoints.write(prefix, epoch, self._symbol, weights, remove_amp_cast, states)

    def save_optimizer_states(self, fname: str) -> None:
        """Write all that resuming needs besides the weights."""
        files.write(fname, self._resumable_state(self.get_params()[0]))

    def load_optimizer_states(self, fname: str) -> None:
        """Take up the optimizer's states and step counts, and the position of `mx.random`.

        It warns if they were saved with other weights than the module now has.
        """
        with storage.reading(fname) as state:
            self._updater.restore(state["updater"])
            if "random" in state:
                seeds.set_state(state["random"])
            self._data_order.loaded = state.get("data_order")
            changed = checkpoints.changed_since(state, self.get_params()[0])
        if changed:
            warnings.warn(
                f"{files.describe(fname)} was saved with other values of {listed(changed)}. If you "
                "did not change them, the weights and the optimizer's states are from different "
                "saves, and training will not go on where it stopped.",
                stacklevel=2,
            )

    def _resumable_state(self, weights: checkpoints.Arrays) -> bytes:
        return storage.encode(
            {
                "updater": self._updater.snapshot(),
                "weights": checkpoints.checksums(weights),
                "random": seeds.get_state(),
                "data_order": self._data_order.latest,
            }
        )

    @property
    def data_names(self) -> list[str]:
        return self._roles.data

    @property
    def label_names(self) -> list[str]:
        return self._roles.labels

    @property
    def output_names(self) -> list[str]:
        return self._roles.outputs

    @property
    def data_shapes(self) -> list[DataDesc]:
        return self._exec_group.data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        return self._exec_group.label_shapes

    @property
    def _output_axes(self) -> Sequence[int]:
        return self._roles.output_axes

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        return [(n, y.shape) for n, y in zip(self.output_names, self.get_outputs(), strict=True)]

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
        grad_req: Any = "write",
    ) -> None:
        """Make executors for inputs given as `DataDesc`s or (name, shape) pairs.

        With `shared_module`, the weights and gradients are that module's own arrays.
        """
        if self.binded and not force_rebind:
            self.logger.warning("The module is bound already; force_rebind=True binds it anew")
            return
        if inputs_need_grad and not for_training:
            raise MXNetError("inputs_need_grad=True needs for_training=True")
        if any(isinstance(desc[1], NDArray) for desc in (*data_shapes, *(label_shapes or ()))):
            raise BadType("bind takes the shape of each input, not an array")
        data, labels = described(data_shapes), described(label_shapes)
        roles = self._roles.fed(data, labels, for_training)
        requests = roles.grad_req(grad_req, for_training, inputs_need_grad)
        shared = None if shared_module is None else shared_module._exec_group
        loads = self._work_load_list
        group = ExecutorGroup(
            self._symbol, roles, self._context, loads, data, labels, requests, shared
        )
        if shared_module is not None:
            self.params_initialized = shared_module.params_initialized
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
        elif self.params_initialized:
            args, auxs = self.get_params()
            group.set_params(args, auxs, allow_extra=True)
            if absent := [
                n for n in (*roles.params, *roles.aux) if n not in args and n not in auxs
            ]:
                warnings.warn(f"No values were loaded for {listed(absent)}: zeros", stacklevel=2)
        self._group, self._roles, self._grad_req = group, roles, grad_req
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad
        self._sync_params_from_devices()
        self._use(self._trainer)

    def reshape(
        self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None = None
    ) -> None:
        """Change to other input shapes now. `forward` does so by itself."""
        data, labels = described(data_shapes), described(label_shapes)
        self._roles.fed(data, labels, self.for_training)
        self._exec_group.reshape(data, labels)

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Give each weight and auxiliary state its value from the dicts, or from `initializer`.

        A dict that is given must be complete, unless `allow_missing`. After an error in the dicts,
        nothing has changed.
        """
        if self.params_initialized and not force_init:
            warnings.warn("The weights are set already; force_init=True sets them", stacklevel=2)
            return
        group = self._exec_group
        # Among partial values, a stray name is probably a misspelt one.
        is_strict = allow_missing and initializer is None and not allow_extra
        attrs = {} if initializer is None else self._symbol.attr_dict()
        values = []
        for given, names, arrays in (
            (arg_params, group.param_names, group.param_arrays),
            (aux_params, group.aux_names, group.aux_arrays),
        ):
            found = dict(given or {})
            missing = {n: xs[0] for n, xs in zip(names, arrays, strict=True) if n not in found}
            if missing and not allow_missing and (given is not None or initializer is None):
                raise MXNetError(f"No values for {listed(list(missing))}; see allow_missing")
            for name in sorted(missing) if initializer is not None else ():
                found[name] = ndarray.zeros(missing[name].shape, cpu(), missing[name].dtype)
                initializer(InitDesc(name, attrs.get(name)), found[name])
            values.append(found)
        group.set_params(values[0], values[1], allow_extra=not is_strict)
        self._sync_params_from_devices()
        self.params_initialized = True

    def get_params(self) -> Weights:
        """Copies of the weights and of the auxiliary states, by name."""
        if self._group is None and self.params_initialized:
            return self._arg_params, self._aux_params
        self._require("params_initialized")
        return self._exec_group.get_params()

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        """Choose the optimizer. One given by name averages the gradients over the bound batch."""
        self._require("params_initialized")
        if self.optimizer_initialized and not force_init:
            self.logger.warning("The module has an optimizer; force_init=True replaces it")
            return
        self._use(Trainer(self._exec_group, kvstore, optimizer, optimizer_params))
        self.optimizer_initialized = True
        if self._waiting_states is not None:
            try:
                self.load_optimizer_states(self._waiting_states)
            except BaseException:
                self.optimizer_initialized = False  # Or a second `fit` would quietly start afresh.
                raise
            self._waiting_states = None

    def borrow_optimizer(self, shared_module: Module) -> None:
        """Use another module's optimizer, with its states."""
        shared_module._require("optimizer_initialized")
        self._use(shared_module._trainer)
        self.optimizer_initialized = True

    def _use(self, trainer: Trainer | None) -> None:
        self._trainer = trainer
        if trainer is not None and self._group is not None:
            self._group.set_buckets(trainer.buckets(self._group))

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Compute the outputs for any object with `.data`, and perhaps `.label`, of any size.

        Arrays go to the inputs that `provide_data` and `provide_label` name, or else by position.
        """
        self._require("params_initialized")
        if isinstance(data_batch, NDArray) or not hasattr(data_batch, "data"):
            raise MXNetError(f"forward takes a batch with .data, not {type(data_batch).__name__}")
        self._exec_group.forward(data_batch, self.for_training if is_train is None else is_train)

    def backward(self, out_grads: Any = None) -> None:
        """Compute the gradients. Outputs that are no losses need theirs in `out_grads`."""
        self._require("params_initialized")
        if not self.for_training:
            raise MXNetError("backward needs a module that is bound with for_training=True")
        self._exec_group.backward([out_grads] if hasattr(out_grads, "shape") else out_grads or ())

    def update(self) -> None:
        """Take a step of the optimizer with the present gradients."""
        self._ready_trainer.step(self._exec_group)

    def _pool_statistics(self) -> None:
        self._ready_trainer.pool_statistics(self._exec_group)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The outputs, which the next `forward` may overwrite; unmerged, a list for each."""
        return self._exec_group.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the data, in the order of the bound shapes."""
        if not self.inputs_need_grad:
            raise MXNetError("get_input_grads needs a module bound with inputs_need_grad=True")
        return self._exec_group.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """The arrays of `state_names`."""
        states = self._exec_group.state_arrays
        return [joined(parts, 0) for parts in states] if merge_multi_context else list(states)

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        """Copy `states` into the arrays of `state_names`, or fill them all with `value`."""
        names = self._roles.states
        if (states is None) == (value is None) or (states and len(states) != len(names)):
            raise MXNetError(f"set_states takes either one value, or states for {names}")
        self._exec_group.set_states(states or [value] * len(names))

    def update_metric(self, eval_metric: EvalMetric, labels: Any, pre_sliced: bool = False) -> None:
        """Score the outputs but the padding's. `pre_sliced` labels have a list for each context."""
        self._exec_group.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        """Let a `Monitor` watch the executors, present and future."""
        self._exec_group.install_monitor(mon)

    @property
    def _ready_trainer(self) -> Trainer:
        self._require("optimizer_initialized")
        assert self._trainer is not None
        return self._trainer

    # Private in MXNet too, yet common in published scripts.

    @property
    def _exec_group(self) -> ExecutorGroup:
        self._require("binded")
        assert self._group is not None
        return self._group

    @property
    def _updater(self) -> Updater:
        return self._ready_trainer.updater

    @property
    def _optimizer(self) -> Optimizer | None:
        return None if self._trainer is None else self._trainer.updater.optimizer

    @property
    def _kvstore(self) -> KVStoreBase | None:
        return None if self._trainer is None else self._trainer.store

    @property
    def _total_exec_bytes(self) -> int:
        return sum(executor.program().arena_bytes for executor in self._exec_group.execs)

    @property
    def _data_shapes(self) -> list[DataDesc] | None:
        return self.data_shapes if self.binded else None

    @property
    def _label_shapes(self) -> list[DataDesc] | None:
        return self.label_shapes if self.binded else None

    @property
    def _param_names(self) -> list[str]:
        return self._roles.params

    @property
    def _fixed_param_names(self) -> list[str]:
        return self._roles.fixed

    @property
    def _aux_names(self) -> list[str]:
        return self._roles.aux

    def _sync_params_from_devices(self) -> None:
        self._arg_params, self._aux_params = self._exec_group.own_params()

    _data_names, _label_names, _output_names = data_names, label_names, output_names
