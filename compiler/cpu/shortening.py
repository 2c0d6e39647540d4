"""Shortens a loop's formula by what is known of its constants. No result changes."""

import math

import numpy as np

from symbind.compiler.schedule.buffers import View
from symbind.compiler.schedule.formulas import Apply, Formula, Term
from symbind.compiler.schedule.steps import Loop
from symbind.graph.types import FLOAT32, INT16

_BOUNDS = {"maximum": "at_least", "minimum": "at_most"}


def shortened(loop: Loop) -> Formula:
    """The formula, with each term in its place. Some may no longer be used."""
    formula, stored = loop.formula, {store.term for store in loop.stores}
    return tuple(_bounded(formula, x) or _steps(formula, x, stored) or x for x in formula)


def _bounded(formula: Formula, term: Term) -> Apply | None:
    """Against a number, a maximum or a minimum has no second NaN to pass on."""
    if not (isinstance(term, Apply) and term.name in _BOUNDS):
        return None
    is_number = not math.isnan(_constant(formula[term.operands[1]]))
    return term._replace(name=_BOUNDS[term.name]) if is_number else None


def _steps(formula: Formula, last: Term, stored: set[int]) -> Apply | None:
    """`byte(rint(x) + zero) - zero` is `rint(x)` between two bounds, if the byte is not stored."""
    if last.dtype not in (FLOAT32, INT16):
        return None
    chain, term = [], last
    for name in ("subtract", "to_", "clamp_to_", "add", "rint"):
        if not (isinstance(term, Apply) and term.name.startswith(name)):
            return None
        chain.append(term)
        term = formula[term.operands[0]]
    difference, widened, byte, shifted, rounded = chain
    zero = _constant(formula[shifted.operands[1]])
    if zero not in range(-128, 256) or zero != _constant(formula[difference.operands[1]]):
        return None
    if widened.operands[0] in stored:
        return None
    operands = rounded.operands[0], shifted.operands[1]
    return Apply(f"{byte.dtype}_steps_in_{last.dtype}", last.dtype, operands)


def _constant(term: Term) -> float:
    """NaN, unless it is a single constant."""
    value = term.buffer.value if isinstance(term, View) and term.buffer.is_scalar else None
    return float(value.item()) if isinstance(value, np.ndarray) else math.nan
