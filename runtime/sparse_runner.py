"""An executor's runner for a graph with sparse layers, whose gradients come from autograd."""

from collections.abc import Callable, Mapping

from symbind.compiler.build import gradient_array, output_gradient_array
from symbind.engine import Engine
from symbind.graph.types import Array
from symbind.ops import primitives as P
from symbind.ops.tracing import variable_array
from symbind.runtime.buffer import Buffer, copy
from symbind.runtime.context import Context
from symbind.runtime.eager import tape
from symbind.runtime.eager.backward import backward
from symbind.runtime.plan import Mode, Plan
from symbind.runtime.runner import Runner, Workspace
from symbind.runtime.sparse_buffer import blank
from symbind.runtime.sparse_graphs import SparseFunction, Storing


class SparseRunner(Runner):
    """Monitors and reports see the plan's own programs, which are dense."""

    def __init__(
        self,
        storing: Storing,
        plan: Plan,
        arrays: Mapping[str, Buffer],
        ctx: Context,
        workspace: Workspace,
        engine: Engine | str | None,
    ) -> None:
        super().__init__(plan, arrays, ctx, workspace, engine)
        self._function = SparseFunction(storing, "The executor", target=plan.target, engine=engine)
        self._variables = self._marked()
        self._recorded: list[Buffer] = []  # the outputs of the last forward pass, if it trained

    def rebind(self, name: str, buffer: Buffer) -> None:
        with self.workspace.lock:
            super().rebind(name, buffer)
            self._variables, self._recorded = self._marked(), []

    def forward(
        self, is_train: bool, inspect: Callable[[Runner, bool], None] | None = None
    ) -> None:
        with self.workspace.lock:
            self._last_is_train = is_train
            if inspect is not None:
                inspect(self, is_train)
            results = self._run(is_train and bool(self.plan.grad_req), is_train)
            for result, output in zip(results, self.outputs, strict=True):
                copy(result, output)

    def _push_backward(self, mode: Mode, head_gradients: Mapping[int, Buffer | Array]) -> None:
        given = {at: self._head_buffer(at, head_gradients) for at in self._needed_heads(mode)}
        is_kept = self._recorded and mode.is_train == self._last_is_train
        results = self._recorded if is_kept else self._run(True, mode.is_train)
        leaves = [self._variables[name].history for name in self.plan.grad_req]
        for leaf in leaves:
            leaf.is_fresh = False
        if heads := {at: y for at, y in enumerate(results) if y.history}:
            arriving = list(map(given.get, heads))
            backward(list(heads.values()), arriving, retain=True, is_train=mode.is_train)
        for leaf in leaves:
            if leaf.req == "write" and not leaf.is_fresh:
                copy(blank(leaf.grad.type, self.ctx, leaf.grad.stype), leaf.grad)

    def _marked(self) -> dict[str, Buffer]:
        """The variables, with histories that the caller's arrays do not get."""
        names = self.plan.graph.variables
        variables = {name: self.arrays[variable_array(name)].alias() for name in names}
        for name, req in self.plan.grad_req.items():
            variables[name].history = tape.Leaf(self.arrays[gradient_array(name)], req)
        return variables

    def _run(self, is_recorded: bool, is_train: bool) -> list[Buffer]:
        self._recorded = []  # so that this pass can use the memory of the last
        with tape.Scope(is_recorded, is_train):
            results = self._function({}, self._variables, self.ctx)
        self._recorded = results if is_recorded else []
        return results

    def _needed_heads(self, mode: Mode) -> list[int]:
        """The outputs whose gradients the dense graph would read. Nothing is compiled for this."""
        if mode not in self._heads:
            nodes = self.plan.computation(mode).nodes()
            read = {node.attrs["name"] for node in nodes if node.primitive is P.PLACEHOLDER}
            outputs = range(len(self.outputs))
            self._heads[mode] = [at for at in outputs if output_gradient_array(at) in read]
        return self._heads[mode]

    def _head_buffer(self, index: int, given: Mapping[int, Buffer | Array]) -> Buffer:
        head, dtype = self._head(index, given), self.outputs[index].type.dtype
        return head if isinstance(head, Buffer) else Buffer.copy_of(head, dtype, self.ctx)
