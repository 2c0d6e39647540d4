"""Pushes a plan's programs to an engine: all of an executor, short of MXNet's conventions."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Mapping

from symbind import engine as engines
from symbind.base import MXNetError
from symbind.base.errors import BadValue
from symbind.compiler.build import (
    FORWARD,
    UPDATE,
    Buckets,
    gradient_array,
    output_array,
    output_gradient_array,
)
from symbind.compiler.program import Program
from symbind.engine import Engine, Operation, Variable
from symbind.engine.engines import latest_version
from symbind.graph.types import Array
from symbind.ops.calls import output_name
from symbind.ops.primitives import SEED_TYPE
from symbind.ops.tracing import SEED, variable_array
from symbind.runtime import finite
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import Context
from symbind.runtime.locks import new_lock
from symbind.runtime.plan import Mode, Plan, mode_of
from symbind.runtime.prepared import Prepared
from symbind.runtime.seeds import next_seed
from symbind.runtime.steps import Linked, arrays_read, block, reusable


class Workspace:
    """The arena for temporaries, which all of a runner's programs, or several runners, share.

    `lock` keeps the pushes of one run together. `holder` is the instance whose forward pass left
    its values in the arena, if they are still whole.
    """

    def __init__(self) -> None:
        self.lock = new_lock()
        self.holder: Instance | None = None
        self.prepared: Prepared | None = None  # the latest, which the next shape will want too
        self.runners: weakref.WeakSet[Runner] = weakref.WeakSet()
        self._arena: Buffer | None = None

    def arena(self, nbytes: int, ctx: Context) -> Buffer:
        if self._arena is None or self._arena.values.nbytes < nbytes:
            self._arena = block(nbytes, ctx)
            for runner in self.runners:
                runner.instances.clear()  # so that the smaller arena is freed
        return self._arena


class Instance:
    """A program on particular memory, as operations that are built once."""

    def __init__(
        self,
        program: Program,
        arrays: Mapping[str, Buffer],
        arena: Buffer,
        prepared: Prepared,
        sums: set[str],
        ctx: Context,
    ) -> None:
        self._prepared = prepared if prepared.buffers else None
        updated = sums | program.writes.get(UPDATE, frozenset())
        self._linked = Linked(program, arrays, arena, prepared.buffers, updated, sums)
        self._ctx = ctx
        self._stages: dict[str, list[Operation]] = {}
        self.is_random = SEED in arrays_read(program)

    def push(self, stage: str, engine: Engine) -> None:
        if stage == FORWARD and self._prepared:
            self._prepared.refresh(engine)
        if stage not in self._stages:
            steps = self._linked.steps(stage) if stage in self._linked.stages else []
            self._stages[stage] = reusable(steps, stage, self._ctx)
        for operation in self._stages[stage]:
            engine.push_operator(operation)


class Runner:
    """Runs a plan on `arrays`: its variables, gradients and outputs, named as programs name them.

    With no `engine`, each call uses the one that is current then.
    """

    def __init__(
        self,
        plan: Plan,
        arrays: Mapping[str, Buffer],
        ctx: Context,
        workspace: Workspace,
        engine: Engine | str | None = None,
    ) -> None:
        self.plan = plan
        self.arrays = {SEED: Buffer.allocate(SEED_TYPE, ctx), **arrays}
        self.outputs = [arrays[output_array(at)] for at in range(len(plan.graph.outputs))]
        self.ctx = ctx
        self.workspace = workspace
        self.engine = None if engine is None else engines.get(engine)
        self.instances: dict[tuple[Mode, bool], Instance] = {}
        self._last_is_train: bool | None = None
        self._watched: list[Variable] | None = None
        self._forward_version = math.inf  # Any higher one was written since the last forward pass.
        self._programs: dict[Mode, Program] = {}
        self._heads: dict[Mode, list[int]] = {}  # the outputs whose gradients each program reads
        with workspace.lock:
            workspace.runners.add(self)

    def program(self, mode: Mode) -> Program:
        with self.workspace.lock:
            if mode not in self._programs:
                program = self.plan.program(mode)
                self._heads[mode] = self._allocate_heads(program)
                self._programs[mode] = program
            return self._programs[mode]

    def rebind(self, name: str, buffer: Buffer) -> None:
        with self.workspace.lock:
            self.arrays[name] = buffer
            self._watched, self._forward_version = None, math.inf
            self.instances.clear()

    def set_buckets(self, buckets: Buckets) -> None:
        with self.workspace.lock:
            if (plan := self.plan.with_buckets(buckets)) is not self.plan:
                self.plan = plan
                for cache in (self.instances, self._programs, self._heads):
                    cache.clear()

    def forward(
        self, is_train: bool, inspect: Callable[[Runner, bool], None] | None = None
    ) -> None:
        """Push a forward pass, with new random numbers. `inspect` runs before states change."""
        engine = self.engine or engines.get()
        with self.workspace.lock:
            instance = self._instance(self.plan.forward_mode(is_train), False)
            if instance.is_random:
                self.arrays[SEED].assign(next_seed(self.ctx))
            self._last_is_train, self._forward_version = is_train, latest_version()
            self._push_forward(instance, engine)
            if inspect is not None:
                inspect(self, is_train)
            if finite.switch.stops_at:
                mode = Mode(is_train, with_gradients=False)
                finite.require_finite(self.plan, mode, self.arrays, self.ctx, engine)
            instance.push(UPDATE, engine)

    def repeat(self, is_train: bool) -> None:
        """Push a forward pass that uses the seed as it is, and changes no state."""
        with self.workspace.lock:
            instance = self._instance(self.plan.forward_mode(is_train), False)
            self._push_forward(instance, self.engine or engines.get())

    def backward(
        self, head_gradients: Mapping[int, Buffer | Array], is_train: bool | None = None
    ) -> None:
        """Push the backward pass of the last forward pass, given gradients by output.

        With `is_train`, it is that of the same arguments in this mode.
        """
        if not self.plan.grad_req:
            return
        with self.workspace.lock:
            if self._last_is_train is None:
                raise MXNetError("backward needs a forward pass before it")
            is_train = self._last_is_train if is_train is None else bool(is_train)
            self._push_backward(mode_of(is_train, True), head_gradients)

    def _push_backward(self, mode: Mode, head_gradients: Mapping[int, Buffer | Array]) -> None:
        engine, workspace = self.engine or engines.get(), self.workspace
        if self._heads.get(mode, True):  # Losses need none.
            self._load_heads(mode, head_gradients)
        instance = self.instances.get((mode, False))
        is_replay = instance is None or workspace.holder is not instance
        if latest_version() > self._forward_version + 1:  # Forward itself pushes at least once.
            self._require_same_arguments(mode, is_replay)
        if instance is None or is_replay:
            instance = self._instance(mode, True)
            self._push_forward(instance, engine)
        workspace.holder = None  # A backward pass overwrites what it no longer needs.
        for stage in self.plan.backward_stages:
            instance.push(stage, engine)
        if finite.switch.stops_at:
            finite.require_finite(self.plan, mode, self.arrays, self.ctx, engine)

    def _written_arguments(self) -> set[Variable]:
        """Of a variable that is part of an array, a write may have missed it."""
        if self._watched is None:
            names = map(variable_array, self.plan.graph.variables)
            whole = (x for x in map(self.arrays.get, names) if x and x.is_whole)
            self._watched = [x.storage.variable for x in whole]
        return {x for x in self._watched if x.version > self._forward_version}

    def _require_same_arguments(self, mode: Mode, is_replay: bool) -> None:
        """Once a value that forward used is overwritten, its gradient can no longer be had."""
        if not (written := self._written_arguments()):
            return
        program = self.program(mode)
        used = program.reads.get(FORWARD, frozenset()).union(program.steady_reads)
        if not is_replay:
            used &= frozenset().union(
                *(program.reads.get(s, ()) for s in self.plan.backward_stages)
            )
        own = {self.arrays[name].storage for names in program.writes.values() for name in names}
        for name in self.plan.graph.variables:
            storage = self.arrays[array := variable_array(name)].storage
            if array in used and storage not in own and storage.variable in written:
                raise MXNetError(
                    f"{name} has been written since forward, and backward needs what it held then. "
                    "Call backward before changing it, or call forward again."
                )

    def _push_forward(self, instance: Instance, engine: Engine) -> None:
        self.workspace.holder = None  # in case Ctrl-C ends the pushes half way
        instance.push(FORWARD, engine)
        self.workspace.holder = instance

    def _instance(self, mode: Mode, is_replay: bool) -> Instance:
        """A replay has outputs of its own, as the caller may have changed the others."""
        if (instance := self.instances.get((mode, is_replay))) is not None:
            return instance
        program = self.program(mode)
        arrays = self.arrays.copy()
        if is_replay:
            for name in map(output_array, range(len(self.plan.graph.outputs))):
                arrays[name] = Buffer.allocate(arrays[name].type, self.ctx)
        sums = {gradient_array(name) for name, req in self.plan.grad_req.items() if req == "add"}
        prepared = Prepared.of(program, arrays, self.ctx)
        if prepared.buffers:
            self.workspace.prepared = prepared
        arena = self.workspace.arena(program.arena_bytes, self.ctx)
        instance = Instance(program, arrays, arena, prepared, sums, self.ctx)
        self.instances[mode, is_replay] = instance
        return instance

    def _allocate_heads(self, program: Program) -> list[int]:
        read, outputs = arrays_read(program), range(len(self.plan.graph.outputs))
        needed = [index for index in outputs if output_gradient_array(index) in read]
        for index in needed:
            head = Buffer.allocate(self.arrays[output_array(index)].type, self.ctx)
            self.arrays.setdefault(output_gradient_array(index), head)
        return needed

    def _load_heads(self, mode: Mode, given: Mapping[int, Buffer | Array]) -> None:
        if mode not in self._heads:
            self.program(mode)
        for index in self._heads[mode]:
            self.arrays[output_gradient_array(index)].assign(self._head(index, given))

    def _head(self, index: int, given: Mapping[int, Buffer | Array]) -> Buffer | Array:
        """The gradient of an output that needs one."""
        shape = self.outputs[index].shape
        if index not in given or given[index].shape != shape:
            name = output_name(self.plan.graph.outputs[index])
            found = f"one of shape {given[index].shape}" if index in given else "none"
            raise BadValue(
                f"The output {name} is no loss, so backward needs its head gradient in "
                f"out_grads, of shape {shape}, but got {found}"
            )
        return given[index]
