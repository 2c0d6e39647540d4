"""An ONNX model on a session: what ONNX's backend and ONNX Runtime's interface have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from symbind.base.errors import BadValue
from symbind.base.recent import Recent
from symbind.compiler import Target
from symbind.compiler.program import ALIGNMENT
from symbind.engine import Engine
from symbind.graph import Shape
from symbind.graph.types import Array
from symbind.runtime.buffer import Buffer
from symbind.runtime.context import Context, usable

if TYPE_CHECKING:  # A warm start does without the onnx package.
    from symbind.formats.onnx.reader import Model


class ServedModel:
    """Checks a feed, and runs it. `weights` are those that are in buffers already."""

    def __init__(
        self,
        model: Model,
        target: Target | str | None = None,
        engine: Engine | str | None = None,
        max_programs: int = 16,
        weights: Mapping[str, Buffer] = {},
    ) -> None:
        from symbind.runtime.session import Session  # A warm start plans nothing.

        ctx, model = usable(None), model.with_known_zeros()
        own = {name: _in_buffer(x, ctx) for name, x in model.weights.items()}
        self.model = replace(model, weights={})
        self.session = Session(
            model.outputs,
            {**weights, **own},
            ctx,
            declared={x.name: x.shape for x in model.inputs if x.shape is not None},
            target=target,
            engine=engine,
            max_plans=max_programs,
            frozen=True,
        )
        self._engine, self._max_programs = engine, max_programs
        self._names = {x.name for x in model.inputs}
        self._optional = {x.name: None for x in model.inputs if "optional" in x.containers}
        declared = enumerate(model.output_dtypes)
        self._bfloat16 = [(at, x) for at, x in declared if x is not None and x.name == "bfloat16"]
        self._accepted: dict[str, Shape] = {}  # the shape with which each input last passed
        self._overridden: Recent[frozenset[str], ServedModel] = Recent(max_programs)

    @property
    def plan_count(self) -> int:
        return self.session.plan_count

    def explain(self) -> str:
        return self.session.explain()

    def run(self, feed: Mapping[str, Any]) -> list[Array]:
        """The outputs, as arrays that the caller owns."""
        if feed.keys() != self._names:
            if self._optional.keys() - feed.keys():
                return self.run({**self._optional, **feed})
            return self._with_inputs(feed).run(feed)
        arrays, accepted = {}, self._accepted
        for declared in self.model.inputs:
            x = feed[name := declared.name]
            is_exact = type(x) is np.ndarray and x.dtype is declared.dtype
            if not is_exact or x.shape != accepted.get(name):
                x = declared.checked_value(x)
                if isinstance(x, np.ndarray):
                    accepted[name] = x.shape
            arrays[name] = x
        results = self.session.run(arrays)
        for at, dtype in self._bfloat16:
            results[at] = results[at].astype(dtype)
        return results

    def _with_inputs(self, feed: Mapping[str, Any]) -> ServedModel:
        """The model that takes this feed, which also has values for inputs with defaults."""
        freed = frozenset(feed.keys() - self._names)
        for name in freed - {x.name for x in self.model.defaults}:
            self.model.find_input(name)
        if missing := [x.name for x in self.model.inputs if x.name not in feed]:
            raise BadValue(f"These inputs are missing: {', '.join(missing)}")

        def serve() -> ServedModel:
            model, session = self.model.without_defaults(freed), self.session
            kept = {name: x for name, x in session.weights.items() if name not in freed}
            return ServedModel(model, session.target, self._engine, self._max_programs, kept)

        return self._overridden.get(freed, serve)


def _in_buffer(weight: Array, ctx: Context) -> Buffer:
    """Nothing writes to a served model's weights, so one that is laid out well needs no copy."""
    is_well_laid = weight.flags.c_contiguous and not weight.ctypes.data % ALIGNMENT
    if is_well_laid and ctx.device_type == "cpu":
        return Buffer.adopt(weight, ctx)
    return Buffer.copy_of(weight, weight.dtype, ctx)
