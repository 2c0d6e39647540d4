"""Eager work on buffers that may be sparse. What has no rule here is done densely."""

from collections.abc import Mapping, Sequence

import numpy as np

from symbind.base.errors import BadValue
from symbind.formats.entries import DENSE, ROW_SPARSE
from symbind.ops import registry
from symbind.ops.attributes import to_text
from symbind.ops.declaration import Operator
from symbind.runtime.buffer import Buffer, as_numbers, copy
from symbind.runtime.context import Context
from symbind.runtime.eager import arithmetic, imperative, tape
from symbind.runtime.eager.arithmetic import Operand
from symbind.runtime.eager.definitions import OperatorCall
from symbind.runtime.eager.sparse import elementwise, lookups
from symbind.runtime.eager.sparse.rule import RULES, Attrs, is_set
from symbind.runtime.eager.tape import Gradients
from symbind.runtime.sparse_buffer import SparseBuffer, gathered, holding, rows_of, store_rows

__all__ = ["combine", "elementwise", "lookups", "parsed", "result_stype", "run_operator"]

_LAZY_UPDATES = frozenset(
    f"{name}_update"
    for name in ("sgd", "sgd_mom", "adam", "ftrl", "_sparse_adagrad", "_contrib_group_adagrad")
)
_STORAGE_OPTIONS = frozenset({"sparse_grad", "stype", "forward_stype"})


def parsed(operator: Operator, attrs: Mapping[str, str]) -> Attrs:
    return {**attrs, **operator.parse(attrs)}


def result_stype(operator: Operator, attrs: Mapping[str, str], stypes: Sequence[str]) -> str | None:
    """How the result is stored for inputs of these kinds. None, if the work is dense."""
    if operator.name not in RULES:
        return None
    is_asked = operator.name == "_sparse_retain" or not _STORAGE_OPTIONS.isdisjoint(attrs)
    if not is_asked and stypes.count(DENSE) == len(stypes):
        return None
    if len(stypes) != len(operator.inputs) and not operator.variadic:
        return None  # The dense operator says what is missing.
    return RULES[operator.name].stype(parsed(operator, attrs), stypes)


def run_operator(
    operator: Operator | str,
    inputs: Sequence[Buffer],
    attrs: Mapping[str, str],
    out: Sequence[Buffer] | None = None,
    ctx: Context | None = None,
) -> Sequence[Buffer]:
    """`imperative.run_operator`, at the cost of the stored entries where there is a rule."""
    found = registry.find(operator) if isinstance(operator, str) else operator
    if found is not None and (found.name in RULES or found.name in _LAZY_UPDATES):
        stypes = [x.stype for x in inputs]
        if stype := result_stype(found, attrs, stypes):
            return [_delivered(_by_rule(found, inputs, attrs, stype), out)]
        is_lazy = stypes[1:2] == [ROW_SPARSE] and is_set(attrs, "lazy_update", True)
        if is_lazy and found.name in _LAZY_UPDATES:
            return [_updated_lazily(found, inputs, attrs, out)]
    return imperative.run_operator(operator, inputs, attrs, out, ctx)


def combine(name: str, lhs: Operand, rhs: Operand, out: Buffer | None = None) -> Buffer:
    """`arithmetic.combine`, whose result is sparse where zeros stay zeros."""
    if not isinstance(lhs, SparseBuffer) and not isinstance(rhs, SparseBuffer):
        return arithmetic.combine(name, lhs, rhs, out)
    attrs = {}
    if isinstance(lhs, Buffer) and isinstance(rhs, Buffer):
        is_plain = name in ("add", "sub") and lhs.shape == rhs.shape
        operator, inputs = f"elemwise_{name}" if is_plain else f"broadcast_{name}", [lhs, rhs]
    elif isinstance(lhs, Buffer):
        operator, inputs, attrs = f"_{name}_scalar", [lhs], {"scalar": to_text(as_numbers(rhs))}
    else:
        assert isinstance(rhs, Buffer)
        swapped = "mul" if name == "mul" else arithmetic.SWAPPED_TESTS.get(name)
        operator, inputs, attrs = f"_{swapped}_scalar", [rhs], {"scalar": to_text(as_numbers(lhs))}
    if (found := registry.find(operator)) and result_stype(found, attrs, [x.stype for x in inputs]):
        if out is not None and tape.follows(inputs):
            raise tape.in_place(name)
        return run_operator(found, inputs, attrs, None if out is None else [out])[0]
    return arithmetic.combine(name, lhs, rhs, out)


def _by_rule(
    operator: Operator, inputs: Sequence[Buffer], attrs: Mapping[str, str], stype: str
) -> Buffer:
    with tape.Scope(False, None), np.errstate(all="ignore"):
        values = RULES[operator.name].compute(parsed(operator, attrs), *inputs)
        if values is None:
            values = imperative.run_operator(operator, inputs, attrs)[0].to_numpy()
    result = holding(values, inputs[0].storage.ctx, stype)
    if tape.follows(inputs):
        _Recorded(OperatorCall(operator, tuple(attrs.items()), False), inputs, [result], None)
    return result


def _delivered(result: Buffer, out: Sequence[Buffer] | None) -> Buffer:
    if out is None:
        return result
    if [y.type for y in out] != [result.type]:
        offered = ", ".join(str(y.type) for y in out) or "empty"
        raise BadValue(f"The operator gives {result.type}, but `out` is {offered}")
    return imperative.fill(out[0], result)


def _updated_lazily(
    operator: Operator,
    inputs: Sequence[Buffer],
    attrs: Mapping[str, str],
    out: Sequence[Buffer] | None,
) -> Buffer:
    """An optimizer's step for just the rows that the gradient has."""
    weight, grad, *states = inputs
    if any(x.shape[:1] != weight.shape[:1] for x in inputs):
        raise BadValue(f"{operator.name} cannot take arrays of shapes {[x.shape for x in inputs]}")
    rows, ctx = rows_of(grad).indices, weight.storage.ctx
    parts = [holding(gathered(x, rows), ctx, DENSE) for x in inputs]
    (new,) = imperative.run_operator(operator, parts, attrs)
    result = Buffer.like(weight) if out is None else out[0]
    if result.type != weight.type:
        raise BadValue(f"{operator.name} gives {weight.type}, but `out` is {result.type}")
    if result.storage is not weight.storage:
        copy(weight, result)
    store_rows(rows, list(zip((result, *states), (new, *parts[2:]), strict=True)))
    return result


class _Recorded(imperative.Recorded):
    """It takes the rule's gradients, and the dense operator's where the rule has none."""

    __slots__ = ()

    def gradients(self, arriving: Gradients, wanted: Sequence[bool], into: Gradients) -> Gradients:
        call, inputs = self.definition, self.saved[:-1]
        assert isinstance(call, OperatorCall)
        if (gradient := RULES[call.name].gradient) is None or tape.is_recording():
            return super().gradients(arriving, wanted, into)
        self.require_intact(range(len(inputs)))
        attrs, ctx = parsed(call.operator, dict(call.attrs)), inputs[0].storage.ctx
        shares: list[Buffer | None] = [None] * len(inputs)
        with np.errstate(all="ignore"):
            for at in np.flatnonzero(wanted):
                if (values := gradient(attrs, at, arriving[0], *inputs)) is not None:
                    shares[at] = holding(values, ctx, getattr(values, "stype", DENSE))
        left = [is_wanted and x is None for is_wanted, x in zip(wanted, shares, strict=True)]
        dense = super().gradients(arriving, left, into) if any(left) else shares
        return [own or other for own, other in zip(shares, dense, strict=True)]
