"""Shortens the way from a float to a byte and back, in a loop that never stores the byte.

`byte(rint(x) + zero) - zero` is `rint(x)` between two bounds, which takes a third of the work.
"""

import numpy as np

from symbind.compiler.schedule.buffers import View
from symbind.compiler.schedule.formulas import Apply, Formula, Term
from symbind.compiler.schedule.steps import Loop
from symbind.graph.types import FLOAT32, INT16


def shortened(loop: Loop) -> Formula:
    """The formula, with each term in its place. Some may no longer be used."""
    stored = {store.term for store in loop.stores}
    return tuple(_steps(loop.formula, term, stored) or term for term in loop.formula)


def _steps(formula: Formula, last: Term, stored: set[int]) -> Apply | None:
    if last.dtype not in (FLOAT32, INT16):
        return None
    chain, term = [], last
    for name in ("subtract", "to_", "clamp_to_", "add", "rint"):
        if not (isinstance(term, Apply) and term.name.startswith(name)):
            return None
        chain.append(term)
        term = formula[term.operands[0]]
    difference, widened, byte, shifted, rounded = chain
    zero = _whole_number(formula[shifted.operands[1]])
    if zero is None or zero != _whole_number(formula[difference.operands[1]]):
        return None
    if widened.operands[0] in stored:
        return None
    operands = rounded.operands[0], shifted.operands[1]
    return Apply(f"{byte.dtype}_steps_in_{last.dtype}", last.dtype, operands)


def _whole_number(term: Term) -> int | None:
    """The value of a constant that a byte of either sign can have."""
    if (
        isinstance(term, View)
        and term.buffer.is_scalar
        and isinstance(term.buffer.value, np.ndarray)
    ):
        value = term.buffer.value.item()
        return int(value) if value in range(-128, 256) else None
    return None
