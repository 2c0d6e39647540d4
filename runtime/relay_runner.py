"""An executor's runner for a graph that is several programs."""

from collections.abc import Callable, Mapping
from typing import NoReturn

import numpy as np

from symbind.base import MXNetError
from symbind.compiler.build import gradient_array
from symbind.graph.types import Array
from symbind.ops.tracing import variable_array
from symbind.runtime.buffer import Buffer, copy
from symbind.runtime.piece import Call
from symbind.runtime.plan import Mode, evident_parameters
from symbind.runtime.relay import RelayCall, add
from symbind.runtime.runner import Runner
from symbind.runtime.session import Session


class RelayRunner(Runner):
    """Each forward pass waits for the counts, and gives new `outputs`."""

    _session: Session | None = None
    _call: Call | RelayCall | None = None

    def program(self, mode: Mode) -> NoReturn:
        raise MXNetError("The graph is several programs, as a run decides a size or a branch")

    def rebind(self, name: str, buffer: Buffer) -> None:
        with self.workspace.lock:
            super().rebind(name, buffer)
            self._session = None

    def forward(
        self, is_train: bool, inspect: Callable[[Runner, bool], None] | None = None
    ) -> None:
        if inspect is not None:
            raise MXNetError("A monitor cannot watch a graph that is several programs")
        with self.workspace.lock:
            graph = self.plan.graph
            arrays = {name: self.arrays[variable_array(name)] for name in graph.variables}
            if self._session is None:
                weights = {n: arrays[n] for n in (*evident_parameters(graph), *graph.names[1])}
                self._session = Session(
                    graph.outputs, weights, self.ctx, target=self.plan.target, engine=self.engine
                )
            inputs = {n: x for n, x in arrays.items() if n not in self._session.weights}
            self._call = self._last_is_train = None  # so that its memory serves the next
            if not self.plan.grad_req and not is_train:
                self.outputs = list(map(self._adopted, self._session.run(inputs)))
                return
            self._call = self._session.call(inputs, is_train, self.plan.grad_req)
            self._last_is_train = is_train
            self.outputs = list(map(Buffer.like, self._call.outputs))
            for pair in zip(self._call.outputs, self.outputs, strict=True):
                copy(*pair)

    def _adopted(self, output: object) -> Buffer:
        if not isinstance(output, np.ndarray):
            raise MXNetError("An executor's outputs are arrays. For sequences, use mx.Predictor.")
        return Buffer.copy_of(output, output.dtype, self.ctx)

    def _push_backward(self, mode: Mode, head_gradients: Mapping[int, Buffer | Array]) -> None:
        assert self._call is not None
        if mode.is_train != self._last_is_train:
            raise MXNetError("Where data decides a size, backward has the mode of forward")
        for name, found in self._call.backward(head_gradients).items():
            gradient = self.arrays[gradient_array(name)]
            if self.plan.grad_req[name] == "add":
                add(gradient, found, gradient)
            else:
                copy(found, gradient)
