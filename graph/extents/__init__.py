"""Symbolic extents, with which one plan serves many shapes.

An `Extent` stands wherever an `int` does, and annotations call both `int`.
"""

from symbind.graph.extents.arithmetic import (
    as_extent,
    ceil_div,
    choose,
    deferred,
    exact_quotient,
    indicator,
    is_symbolic,
    is_unknown,
    maximum,
    minimum,
    pinned,
    same,
    typical,
)
from symbind.graph.extents.evaluation import Evaluator, Sizes
from symbind.graph.extents.family import (
    Extent,
    Family,
    Guard,
    at_least,
    extents_in,
    substituted,
)
from symbind.graph.extents.spans import Span, between, length, sliced, span

__all__ = [
    "Evaluator",
    "Extent",
    "Family",
    "Guard",
    "Sizes",
    "Span",
    "as_extent",
    "at_least",
    "between",
    "ceil_div",
    "choose",
    "deferred",
    "exact_quotient",
    "extents_in",
    "indicator",
    "is_symbolic",
    "is_unknown",
    "length",
    "maximum",
    "minimum",
    "pinned",
    "same",
    "sliced",
    "span",
    "substituted",
    "typical",
]
