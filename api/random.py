"""Seeding, and the samplers of `mx.nd.random`."""

from numbers import Integral
from typing import Literal

from symbind.base.errors import BadValue
from symbind.ndarray.random import (
    exponential,
    gamma,
    generalized_negative_binomial,
    multinomial,
    negative_binomial,
    normal,
    poisson,
    randint,
    randn,
    shuffle,
    uniform,
)
from symbind.runtime.context import Context, usable
from symbind.runtime.seeds import set_seed

__all__ = [
    "exponential",
    "gamma",
    "generalized_negative_binomial",
    "multinomial",
    "negative_binomial",
    "normal",
    "poisson",
    "randint",
    "randn",
    "seed",
    "shuffle",
    "uniform",
]


def seed(seed_state: int, ctx: Context | Literal["all"] = "all") -> None:
    """Make the random numbers of arrays and executors repeat, on any engine and number of threads.

    Each context gets numbers of its own. Contexts that are seeded alike one by one, with `ctx`, get
    the same numbers.
    """
    if not isinstance(seed_state, Integral):
        raise BadValue(f"A seed must be an integer, not {seed_state!r}")
    set_seed(int(seed_state), None if ctx == "all" else usable(ctx))
