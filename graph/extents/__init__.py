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

__all__ = [
    "Evaluator",
    "Extent",
    "Family",
    "Guard",
    "Sizes",
    "as_extent",
    "at_least",
    "ceil_div",
    "choose",
    "deferred",
    "exact_quotient",
    "extents_in",
    "indicator",
    "is_symbolic",
    "is_unknown",
    "maximum",
    "minimum",
    "pinned",
    "same",
    "substituted",
    "typical",
]
