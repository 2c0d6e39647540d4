"""Walks the tape back from some results, to the variables that they came from."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from operator import attrgetter

import numpy as np

from symbind.base import MXNetError
from symbind.base.errors import BadValue
from symbind.graph.types import FLOAT16, FLOAT32, DType
from symbind.runtime.buffer import Buffer, copy
from symbind.runtime.eager import tape
from symbind.runtime.eager.imperative import fill, reshaped
from symbind.runtime.eager.sparse import combine, run_operator
from symbind.runtime.eager.tape import Entry, History, Leaf, Result


def backward(
    heads: Sequence[Buffer], head_grads: Sequence[Buffer | None], retain: bool, is_train: bool
) -> None:
    """Store the gradient of every leaf that `heads` came from."""
    with tape.Scope(False, is_train):
        starts = _histories(heads)
        entries = entries_behind(starts)
        sources = [*starts, *(source for entry in entries for source in entry.sources)]
        uses = Counter([x for x in sources if type(x) is Leaf and x.req != "null"])
        if not uses:
            raise MXNetError("None of the arrays that this came from has asked for a gradient")
        # A gradient of one part can be computed straight into its place.
        places = {leaf: leaf.grad for leaf, n in uses.items() if n == 1 and leaf.req == "write"}
        totals = _propagate(entries, starts, _arriving(heads, head_grads), uses, places, retain)
        for leaf in uses:
            if (total := totals.get(leaf)) is None:
                continue
            if leaf.req == "add":
                combine("add", leaf.grad, _cast(total, leaf.grad.type.dtype), leaf.grad)
            elif total is not leaf.grad:
                copy(total, leaf.grad)
            leaf.is_fresh = True


def gradients(
    heads: Sequence[Buffer],
    head_grads: Sequence[Buffer | None],
    variables: Sequence[Buffer],
    retain: bool,
    is_recorded: bool,
    is_train: bool,
) -> list[Buffer]:
    """The gradient of each of `variables`, in a new buffer. No leaf's own is touched."""
    with tape.Scope(is_recorded, is_train):
        starts, keys = _histories(heads), list(map(_key, _histories(variables)))
        arriving = _arriving(heads, head_grads)
        totals = _propagate(entries_behind(starts), starts, arriving, set(keys), {}, retain)
        if missing := [at for at, key in enumerate(keys) if key not in totals]:
            raise MXNetError(f"The heads do not depend on variable {missing[0]}")
        return [fill(Buffer.like(x), totals[key]) for x, key in zip(variables, keys, strict=True)]


def entries_behind(histories: Iterable[History | None]) -> list[Entry]:
    """The entries that these came from, each after its sources."""
    found: set[Entry] = set()
    pending = list(histories)
    while pending:
        if type(source := pending.pop()) is Result and source.entry not in found:
            if source.entry.is_freed:
                raise MXNetError(
                    f"An earlier backward has freed the record of {source.entry.name}. "
                    "Give it retain_graph=True, or differentiate all heads at once."
                )
            found.add(source.entry)
            pending += source.entry.sources
    return sorted(found, key=attrgetter("serial"))


def _propagate(
    entries: Sequence[Entry],
    starts: Sequence[History],
    arriving: Sequence[Buffer],
    targets: Collection[Hashable],
    places: dict[Leaf, Buffer],
    retain: bool,
) -> dict[Hashable, Buffer]:
    """The gradient of each of `targets` that is reached. A sum of float16 is left in float32."""
    wanted: dict[Entry, list[bool]] = {}
    for entry in entries:
        leads = [
            _key(x) in targets or (type(x) is Result and x.entry in wanted) for x in entry.sources
        ]
        if any(leads):
            wanted[entry] = leads
    totals: dict[Hashable, Buffer] = {}

    def contribute(source: History | None, grad: Buffer) -> None:
        if type(source) is Result and source.version is None:
            raise tape.overwritten(f"The output of {source.entry.name}")
        key = _key(source)
        totals[key] = (
            combine("add", _widened(totals[key]), _widened(grad)) if key in totals else grad
        )

    for start, grad in zip(starts, arriving, strict=True):
        contribute(start, grad)
    for entry, leads in reversed(wanted.items()):
        keys = [(entry, position) for position in range(len(entry.outputs))]
        given = [totals.get(key) if key in targets else totals.pop(key, None) for key in keys]
        if any(given):
            given = [
                g and _cast(g, y.type.dtype) for g, y in zip(given, entry.outputs, strict=True)
            ]
            into = [
                place if type(x) is Leaf and (place := places.get(x)) and _fits(place, y) else None
                for x, y in zip(entry.sources, entry.saved, strict=False)
            ]
            shares = entry.gradients(given, leads, into)
            for source, share, is_wanted in zip(entry.sources, shares, leads, strict=True):
                if is_wanted and share is not None:
                    contribute(source, share)
        if not retain:
            entry.free()
    return totals


def _key(history: History | None) -> Hashable:
    return (history.entry, history.position) if type(history) is Result else history


def _histories(buffers: Sequence[Buffer]) -> list[History]:
    histories = [x for x in map(tape.source_of, buffers) if x is not None]
    if len(histories) < len(buffers):
        raise MXNetError(
            "This array is not in autograd's record. Compute it under `autograd.record()`, from "
            "parameters or arrays with attach_grad. To differentiate twice, use retain_graph=True."
        )
    return histories


def _arriving(heads: Sequence[Buffer], given: Sequence[Buffer | None]) -> list[Buffer]:
    if len(given) != len(heads):
        raise BadValue(f"There are {len(heads)} heads, but {len(given)} gradients for them")
    return list(map(_head_gradient, heads, given))


def _head_gradient(head: Buffer, given: Buffer | None) -> Buffer:
    if given is None:
        return Buffer.copy_of(np.ones_like(head.values), head.values.dtype, head.storage.ctx)
    if given.values.size != head.values.size:
        raise BadValue(f"An array of shape {head.shape} has no gradient of shape {given.shape}")
    # A copy, as it may be a gradient that this very walk stores to.
    return fill(Buffer.like(head), reshaped(given, head.shape))


def _fits(place: Buffer, variable: Buffer) -> bool:
    is_alike = place.type.dtype == variable.type.dtype and place.stype == Buffer.stype
    return is_alike and place.storage.ctx == variable.storage.ctx


def _widened(buffer: Buffer) -> Buffer:
    return _cast(buffer, FLOAT32) if buffer.type.dtype == FLOAT16 else buffer


def _cast(buffer: Buffer, dtype: DType) -> Buffer:
    if buffer.type.dtype == dtype:
        return buffer
    return run_operator("Cast", [buffer], {"dtype": dtype.name})[0]
