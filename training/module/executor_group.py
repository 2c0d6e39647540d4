"""One symbol's executors: one for each context, at the present input size."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from symbind import ndarray
from symbind.base import MXNetError
from symbind.compiler.build import Buckets
from symbind.context import Context
from symbind.graph import Shape, TensorType
from symbind.graph.types import as_dtype
from symbind.io import DataDesc
from symbind.metric import EvalMetric
from symbind.metric.pairing import Labels
from symbind.module.feeding import Samples, arrays_of, batch_axis, names_for, refuse_rounded_ids
from symbind.module.roles import Roles
from symbind.ndarray import NDArray
from symbind.runtime.executor import GraphExecutor
from symbind.runtime.executors import ExecutorSession
from symbind.symbol import Symbol


@dataclass(frozen=True)
class _Binding:
    """The executors for one size of input, and each one's share of the batch."""

    data: list[DataDesc]
    labels: list[DataDesc]
    execs: list[GraphExecutor]
    slices: list[slice]


class ExecutorGroup:
    """All executors of a context share that context's weights, gradients and working memory.

    Scripts reach it as `Module._exec_group`, so its lists keep MXNet's names. Each `*_arrays` has
    an entry for each name, which holds an array for each context.
    """

    def __init__(
        self,
        symbol: Symbol,
        roles: Roles,
        contexts: Sequence[Context],
        workload: Sequence[float],
        data: list[DataDesc],
        labels: list[DataDesc],
        grad_req: Mapping[str, str],
        shared: ExecutorGroup | None,
    ) -> None:
        self.symbol = symbol
        self.contexts = contexts
        self.param_names, self.aux_names = roles.params, roles.aux
        self.arg_names, self.output_names = roles.arguments, roles.outputs
        self.data_names, self.label_names = roles.data, roles.labels
        self.state_names, self.fixed_param_names = roles.states, roles.fixed
        self.grad_req, self.synchronizes = grad_req, roles.synchronizes
        self.batch_size = _batch_size(data)
        self._roles = roles
        self._workload = workload
        self._bound_labels = labels
        self._provided_labels: Sequence[Any] | None = None  # as the last batch describes them
        self._samples = Samples.of(data)
        self._buckets: Buckets = ()
        if shared is not None:
            self._check_lender(shared)
        lenders = [None] * len(contexts) if shared is None else shared._sessions
        self._sessions: Sequence[ExecutorSession] = [
            ExecutorSession(symbol.ports, ctx, roles.params, grad_req, lender, roles.states)
            for ctx, lender in zip(contexts, lenders, strict=True)
        ]
        if len(split_batch(self.batch_size, workload)) < len(contexts):
            raise MXNetError(f"A batch of {self.batch_size} leaves some of {contexts} no sample")
        self._binding = self._bind(data, labels)
        self._released_shapes = data, labels
        owners = self.execs
        self.param_arrays = [[e.arg_dict[name] for e in owners] for name in roles.params]
        self.grad_arrays = [[e.grad_dict[name] for e in owners] for name in roles.params]
        self.aux_arrays = [[e.aux_dict[name] for e in owners] for name in roles.aux]

    def _check_lender(self, shared: ExecutorGroup) -> None:
        if list(shared.contexts) != list(self.contexts):
            raise MXNetError(f"The shared module is on {shared.contexts}, not on {self.contexts}")
        lent = {*shared.param_names, *shared.aux_names}
        if missing := [name for name in (*self.param_names, *self.aux_names) if name not in lent]:
            raise MXNetError(f"The shared module, or the default bucket, lacks {missing}")

    @cached_property
    def _binding(self) -> _Binding:
        return self._bind(*self._released_shapes)

    @property
    def nbytes(self) -> int:
        return sum(session.nbytes for session in self._sessions)

    def release(self) -> None:
        """Free the inputs and outputs. The next use binds new ones to the same plans."""
        self._released_shapes = self._binding.data, self._binding.labels
        del self._binding
        for session in self._sessions:
            session.release()

    @property
    def execs(self) -> list[GraphExecutor]:
        return self._binding.execs

    @property
    def data_shapes(self) -> list[DataDesc]:
        return self._binding.data

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        return self._binding.labels or None

    @property
    def slices(self) -> list[slice]:
        return self._binding.slices

    @property
    def data_arrays(self) -> list[list[tuple[slice, NDArray]]]:
        return self._shares_of(self._binding.data)

    @property
    def label_arrays(self) -> list[list[tuple[slice, NDArray]]] | None:
        return self._shares_of(self._binding.labels) or None

    def _shares_of(self, inputs: Sequence[DataDesc]) -> list[list[tuple[slice, NDArray]]]:
        """Each array comes with the samples of the batch that it holds."""
        shares = list(zip(self.slices, self.execs, strict=True))
        names = [desc.name for desc in inputs if desc.name in self.arg_names]
        return [[(share, e.arg_dict[name]) for share, e in shares] for name in names]

    @property
    def input_grad_arrays(self) -> list[list[NDArray]]:
        return self.get_input_grads(merge_multi_context=False)

    @property
    def state_arrays(self) -> list[list[NDArray]]:
        return [[e.arg_dict[name] for e in self.execs] for name in self._roles.states]

    def reshape(self, data: list[DataDesc], labels: list[DataDesc]) -> None:
        """Change the inputs' shapes. Their element types and layouts stay as they were bound."""
        bound = {desc.name: desc for desc in (*self._binding.data, *self._bound_labels)}
        data, labels = (
            [_with_shape(bound.get(desc.name, desc), desc.shape) for desc in descs]
            for descs in (data, labels)
        )
        try:
            self._binding = self._bind(data, labels)
        except MXNetError as error:
            shapes = ", ".join(f"{name} {shape}" for name, shape in (*data, *labels))
            raise MXNetError(f"The module's weights cannot run on {shapes}: {error}") from error
        self._bound_labels = labels or self._bound_labels
        self.batch_size = _batch_size(data)

    def install_monitor(self, monitor: Any) -> None:
        for session in self._sessions:
            session.with_each_executor(monitor.install)

    def set_buckets(self, buckets: Buckets) -> None:
        """Let each group of weights have its gradients while `backward` works on the next."""
        self._buckets = buckets if len(buckets) > 1 else ()
        for executor in self.execs if self.nbytes else ():
            executor._set_buckets(self._buckets)

    def forward(self, batch: Any, is_train: bool) -> None:
        provided_labels = getattr(batch, "provide_label", None)
        names = [desc.name for desc in self._binding.data]
        data = _by_name(arrays_of(batch.data), getattr(batch, "provide_data", None), names)
        labels = self._labels_by_name(arrays_of(getattr(batch, "label", None)), provided_labels)
        if len(data) > len(names) and not getattr(batch, "provide_data", None):
            raise MXNetError(f"The batch has {len(data)} data arrays, for the inputs {names}")
        data_descs = _resized(self._binding.data, data, "data")
        for desc in data_descs:
            refuse_rounded_ids(desc, data[desc.name])
        label_descs = _resized(self._bound_labels, labels, "label") if labels else []
        if data_descs != self._binding.data or (
            label_descs and label_descs != self._binding.labels
        ):
            self.reshape(data_descs, label_descs)
        self._provided_labels, self._samples = provided_labels, Samples.of_batch(batch, data_descs)
        inputs = {name: data[name] for name in names} | labels
        axes = {desc.name: batch_axis(desc) for desc in (*data_descs, *label_descs)}
        for executor, share in zip(self.execs, self._binding.slices, strict=True):
            parts = {
                name: self._part(inputs[name], axis, share)
                for name, axis in axes.items()
                if name in executor.arg_dict
            }
            # Labels that were not bound have the shapes that the data implies. Any others are for
            # the metric, and inference may be given labels of another task.
            for name in (labels.keys() - axes.keys()) & {*self._roles.labels}:
                part = self._part(labels[name], self._samples.axis_of(labels[name], 0), share)
                bound = executor.arg_dict[name]
                if getattr(part, "size", None) == bound.size:
                    parts[name] = part.reshape(bound.shape)
                elif is_train:
                    parts[name] = part
            executor.forward(is_train, **parts)

    def _labels_by_name(self, labels: Sequence[Any], provided: Any) -> dict[str, Any]:
        names = [*(desc.name for desc in self._bound_labels), *self._roles.labels]
        return _by_name(labels, provided, list(dict.fromkeys(names)))

    def backward(self, out_grads: Sequence[Any]) -> None:
        if len(out_grads) > (count := len(self._roles.outputs)):
            raise MXNetError(f"Got {len(out_grads)} head gradients for {count} outputs")
        for index, executor in enumerate(self.execs):
            executor.backward([self._output_part(g, at, index) for at, g in enumerate(out_grads)])

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        parts = [list(ys) for ys in zip(*(e.outputs for e in self.execs), strict=True)]
        return list(map(joined, parts, self._roles.output_axes)) if merge_multi_context else parts

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        parts = [[e.grad_dict[desc.name] for e in self.execs] for desc in self._binding.data]
        axes = map(batch_axis, self._binding.data)
        return list(map(joined, parts, axes)) if merge_multi_context else parts

    def set_states(self, states: Sequence[Any]) -> None:
        """Each is a number, an array for the whole batch, or a list with an array per context."""
        for arrays, state in zip(self.state_arrays, states, strict=True):
            for index, (array, share) in enumerate(zip(arrays, self._binding.slices, strict=True)):
                if isinstance(state, list | tuple):
                    array[:] = state[index]
                else:
                    array[:] = self._part(state, 0, share) if hasattr(state, "shape") else state

    def gradients(self) -> dict[str, tuple[list[NDArray], list[Any]]]:
        """For each weight that learns: its copies, and the gradients that add up to its own."""
        busy = len(self.execs)
        return {
            name: (weights, grads if self.grad_req[name] == "add" else grads[:busy])
            for name, weights, grads in zip(
                self.param_names, self.param_arrays, self.grad_arrays, strict=True
            )
            if self.grad_req[name] != "null"
        }

    def own_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The first context's weights and auxiliary states themselves."""
        args = zip(self.param_names, self.param_arrays, strict=True)
        aux = zip(self.aux_names, self.aux_arrays, strict=True)
        return {name: xs[0] for name, xs in args}, {name: xs[0] for name, xs in aux}

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """Copies on the CPU. Auxiliary states are averaged over the contexts."""
        host = Context("cpu")
        args, _ = self.own_params()
        aux = zip(self.aux_names, self.aux_arrays, strict=True)
        return (
            {name: weight.copyto(host) for name, weight in args.items()},
            {name: _mean([copy.copyto(host) for copy in copies]) for name, copies in aux},
        )

    def set_params(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any],
        allow_extra: bool = False,
    ) -> None:
        weights = {name: x for name, x in arg_params.items() if name not in self._roles.inputs}
        for session in self._sessions:
            assert session.owner is not None
            session.owner.copy_params_from(weights, aux_params, allow_extra)

    def update_metric(self, metric: EvalMetric, labels: Any, pre_sliced: bool) -> None:
        """Score each context's outputs, without the samples that only pad the batch."""
        samples, roles = self._samples, self._roles
        declared = {desc.name: batch_axis(desc) for desc in self._bound_labels}

        def named(arrays: Any) -> list[tuple[str, Any, int]]:
            by_name = self._labels_by_name(arrays_of(arrays), self._provided_labels)
            return [(n, x, samples.axis_of(x, declared.get(n, 0))) for n, x in by_name.items()]

        if pre_sliced and len(labels) != len(self.execs):  # The batch was not split after all.
            axes = [axis for _, _, axis in named(labels[0])]
            labels, pre_sliced = list(map(joined, zip(*labels, strict=True), axes)), False
        for index, (executor, share) in enumerate(
            zip(self.execs, self._binding.slices, strict=True)
        ):
            if not (own := samples.within(share, self.batch_size)).real:
                continue
            real_labels = {
                name: own.unpadded(x if pre_sliced else self._part(x, axis, share), axis)
                for name, x, axis in named(labels[index] if pre_sliced else labels)
            }
            outputs = map(own.unpadded, executor.outputs, roles.output_axes)
            metric.update_dict(
                Labels(real_labels, roles.label_of_output),
                dict(zip(roles.outputs, outputs, strict=True)),
            )

    def _part(self, array: Any, axis: int, share: slice) -> Any:
        if len(self.execs) == 1 or axis < 0:
            return array
        return array[(*[slice(None)] * axis, share)]

    def _output_part(self, array: Any, output: int, index: int) -> Any:
        """What one executor contributes to an output, whose rows need not be samples."""
        if array is None or len(self.execs) == 1 or (axis := self._roles.output_axes[output]) < 0:
            return array
        extents = [e.outputs[output].shape[axis] for e in self.execs[: index + 1]]
        return self._part(array, axis, slice(sum(extents[:-1]), sum(extents)))

    def _bind(self, data: list[DataDesc], labels: list[DataDesc]) -> _Binding:
        slices = split_batch(_batch_size(data), self._workload)
        try:
            execs = [self._executor(i, data + labels, slices) for i in range(len(slices))]
        except MXNetError:
            if labels or not self._bound_labels:
                raise
            # Labels whose shapes do not follow from the data are taken to grow with the batch.
            guessed = [_with_batch(desc, _batch_size(data)) for desc in self._bound_labels]
            return self._bind(data, guessed)
        for executor in execs:
            executor._set_buckets(self._buckets)
        return _Binding(data, labels, execs, slices)

    def _executor(self, index: int, inputs: list[DataDesc], slices: list[slice]) -> GraphExecutor:
        inputs = [desc for desc in inputs if desc.name in self.grad_req]
        if len(slices) > 1:
            if len({d.shape[batch_axis(d)] for d in inputs if batch_axis(d) >= 0}) > 1:
                raise MXNetError(f"To be split over contexts, {inputs} need one batch size")
            inputs = [_with_batch(d, slices[index].stop - slices[index].start) for d in inputs]
        types = {desc.name: TensorType(desc.shape, as_dtype(desc.dtype)) for desc in inputs}
        return self._sessions[index].executor(types)


def split_batch(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """Each context's samples. The first takes all of a batch that is too small to go round."""
    sizes = [round(batch_size * load / sum(work_load_list)) for load in work_load_list]
    edges = [0, *itertools.accumulate(sizes[:-1]), batch_size]
    slices = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
    return slices if all(s.start < s.stop for s in slices) else [slice(0, batch_size)]


def joined(parts: Sequence[Any], axis: int) -> Any:
    """The contexts' parts of an array, as one on the first context."""
    if len(parts) == 1 or axis < 0:
        return parts[0]
    return ndarray.concatenate([part.as_in_context(parts[0].context) for part in parts], axis)


def _mean(arrays: Sequence[NDArray]) -> NDArray:
    return arrays[0] if len(arrays) == 1 else sum(arrays[1:], arrays[0]) / len(arrays)


def _batch_size(data: Sequence[DataDesc]) -> int:
    return Samples.of(data).size


def _with_shape(desc: DataDesc, shape: Shape) -> DataDesc:
    return desc if desc.shape == shape else DataDesc(desc.name, shape, desc.dtype, desc.layout)


def _with_batch(desc: DataDesc, size: int) -> DataDesc:
    axis = batch_axis(desc)
    return _with_shape(desc, tuple(size if i == axis else n for i, n in enumerate(desc.shape)))


def _by_name(arrays: Sequence[Any], provided: Any, wanted: Sequence[str]) -> dict[str, Any]:
    return dict(zip(names_for(len(arrays), provided, wanted), arrays, strict=True))


def _resized(descs: Sequence[DataDesc], arrays: Mapping[str, Any], kind: str) -> list[DataDesc]:
    names = [desc.name for desc in descs]
    if not arrays.keys() >= {*names}:
        raise MXNetError(f"The batch has {len(arrays)} {kind} arrays, for the inputs {names}")
    for name in names:
        if not hasattr(arrays[name], "shape"):
            raise MXNetError(f"{name} must be an array, not {type(arrays[name]).__name__}")
    return [_with_shape(desc, arrays[desc.name].shape) for desc in descs]
