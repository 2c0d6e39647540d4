"""A session for callers who hold executors, as Module does."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

from symbind.graph import Port, TensorType
from symbind.runtime.binding import on_new_arrays
from symbind.runtime.context import Context
from symbind.runtime.eager.ndarray import NDArray
from symbind.runtime.executor import GraphExecutor
from symbind.runtime.planner import Planner, planner_for
from symbind.runtime.session import Session

MAX_EXECUTORS = 32
# The inputs and outputs of all executors may take this many bytes, or as many as the largest needs.
MAX_SPARE_BYTES = 8 << 20


class ExecutorSession(Session):
    """An executor for each input size that was seen lately, all on the same weights and arena.

    The first one makes the `weights` and their gradients, unless a `lender` has them already. Of
    that session's inputs, those in `shared_inputs` are shared too.
    """

    def __init__(
        self,
        outputs: Sequence[Port],
        ctx: Context,
        weights: Collection[str],
        grad_req: Mapping[str, str],
        lender: ExecutorSession | None = None,
        shared_inputs: Collection[str] = (),
    ) -> None:
        super().__init__(outputs, {}, ctx)
        self._weight_names = list(weights)
        self._visitors: list[Callable[[GraphExecutor], object]] = []
        self._grad_req = {name: req for name, req in grad_req.items() if req != "null"}
        self._by_types: dict[Hashable, Planner] = {}
        self._executors: OrderedDict[Hashable, tuple[GraphExecutor, int]] = OrderedDict()
        self.owner: GraphExecutor | None = lender.owner if lender else None
        self._shared_inputs = shared_inputs
        lent = lender._input_memory if lender else {}
        self._input_memory: dict[str, NDArray] = {n: lent[n] for n in shared_inputs if n in lent}

    def with_each_executor(self, visit: Callable[[GraphExecutor], object]) -> None:
        """Call `visit` with every executor, now and in future."""
        self._visitors.append(visit)
        for executor, _ in self._executors.values():
            visit(executor)

    def executor(self, inputs: Mapping[str, TensorType]) -> GraphExecutor:
        if (key := tuple(inputs.items())) not in self._executors:
            self._executors[key] = self._bind(inputs)
            self._drop_oldest()
        self._executors.move_to_end(key)
        return self._executors[key][0]

    @property
    def nbytes(self) -> int:
        """What the executors' inputs and outputs take."""
        return sum(nbytes for _, nbytes in self._executors.values())

    def release(self) -> None:
        """Give up the executors and their own arrays. The weights and the plans stay."""
        self._executors.clear()
        for name in self._input_memory.keys() - {*self._shared_inputs}:
            del self._input_memory[name]

    def _bind(self, inputs: Mapping[str, TensorType]) -> tuple[GraphExecutor, int]:
        dtypes = {name: type_.dtype for name, type_ in inputs.items()}
        if (key := tuple(dtypes.items())) not in self._by_types:
            self._by_types[key] = planner_for(self.outputs, {}, dtypes, self._grad_req, self.target)
        plan = self._by_types[key].plan({name: type_.shape for name, type_ in inputs.items()})
        executor = on_new_arrays(plan, self.ctx, self._weight_names, self.owner, self._input_memory)
        if not self.weights:
            self.owner = self.owner or executor
            arrays = executor.arg_dict | executor.aux_dict
            self.weights = {n: arrays[n].handle for n in (*self._weight_names, *executor.aux_dict)}
        for visit in self._visitors:
            visit(executor)
        own = (*executor.outputs, *(executor.arg_dict[name] for name in inputs))
        return executor, sum(x.handle.values.nbytes for x in own if x.stype == NDArray.stype)

    def _drop_oldest(self) -> None:
        sizes = [nbytes for _, nbytes in self._executors.values()]
        room = max(sizes) + MAX_SPARE_BYTES
        while len(sizes) > MAX_EXECUTORS or sum(sizes) > room:
            del sizes[0]
            self._executors.popitem(last=False)
