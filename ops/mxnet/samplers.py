"""Operators that draw random numbers. No gradient reaches the parameters of a distribution."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from symbind.base import MXNetError
from symbind.graph import DType, Shape, TensorType
from symbind.graph.types import FLOAT32, FLOAT64, INT32, INT64, UINT64, Array
from symbind.ops import primitives as P
from symbind.ops.attributes import Ints
from symbind.ops.definition import operator
from symbind.ops.mxnet import distributions
from symbind.ops.mxnet.creation import stated_shape
from symbind.ops.mxnet.habits import check_can_number
from symbind.ops.primitives import Random, Tensor
from symbind.ops.shared.arithmetic import doublings
from symbind.ops.shared.axes import with_rank

_LIMITS: dict[str, Callable[[float], bool]] = {
    "a number": lambda value: True,
    "above 0": lambda value: value > 0,
    "at least 0": lambda value: value >= 0,
    "above 0 and at most 1": lambda value: 0 < value <= 1,
}


@dataclass(frozen=True)
class _Parameter:
    attribute: str
    input: str
    default: float
    limit: str = "a number"


def _floats(dtype: DType | None) -> dict[str, DType]:
    return {"output": FLOAT32 if dtype is None else dtype}


def _draw(
    distribution: Callable[..., Tensor],
    random: Random,
    result: TensorType,
    parameters: Sequence[Tensor],
) -> Tensor:
    if result.dtype.kind != "f":
        raise MXNetError(f"samples are floats, not {result.dtype.name}")
    wide = FLOAT64 if result.dtype == FLOAT64 else FLOAT32
    fixed = [P.stop_gradient(x.astype(wide)) for x in parameters]
    return distribution(random, result.shape, *fixed).astype(result.dtype)


def _declared(
    body: Callable[..., Tensor], inputs: Sequence[str], attributes: Mapping[str, float], doc: str
) -> Callable[..., Tensor]:
    """`body`, with named inputs for its `*args` and named attributes for its `**kwargs`."""
    kind = inspect.Parameter
    own = inspect.signature(body).parameters.values()
    parameters = [
        *(kind(name, kind.POSITIONAL_OR_KEYWORD, annotation=Tensor) for name in inputs),
        *(kind(n, kind.KEYWORD_ONLY, default=d, annotation=type(d)) for n, d in attributes.items()),
        *(parameter for parameter in own if parameter.kind is kind.KEYWORD_ONLY),
    ]
    vars(body)["__signature__"], body.__doc__ = inspect.Signature(parameters), doc
    return body


def _define(distribution: Callable[..., Tensor], text: str, *parameters: _Parameter) -> None:
    """Register the three operators of a distribution."""
    name = distribution.__name__
    defaults = {p.attribute: p.default for p in parameters}

    def constants(values: Mapping[str, float]) -> list[Tensor]:
        for p in parameters:
            if not _LIMITS[p.limit](values[p.attribute]):
                raise MXNetError(f"{p.attribute} must be {p.limit}, not {values[p.attribute]}")
        return [P.constant(values[p.attribute], FLOAT64) for p in parameters]

    def of_shape(
        *,
        shape: Ints | None = None,
        dtype: DType | None = None,
        random: Random,
        output: Shape,
        **values: float,
    ) -> Tensor:
        result = TensorType(output, FLOAT32 if dtype is None else dtype)
        return _draw(distribution, random, result, constants(values))

    def like(data: Tensor, *, random: Random, **values: float) -> Tensor:
        return _draw(distribution, random, data.type, constants(values))

    def for_each(
        *inputs: Tensor, shape: Ints = (), dtype: DType | None = None, random: Random
    ) -> Tensor:
        given = inputs[0].shape
        if inputs[-1].shape != given:
            raise MXNetError("the parameters must have one shape")
        result = TensorType((*given, *shape), FLOAT32 if dtype is None else dtype)
        columns = [with_rank(x, len(result.shape)) for x in inputs]
        return _draw(distribution, random, result, columns)

    aliases = [f"random_{name}", name] if name in ("uniform", "normal") else [f"random_{name}"]
    inputs = [p.input for p in parameters]
    operator(f"_random_{name}", *aliases, shapes=stated_shape, dtypes=_floats, ignored=["ctx"])(
        _declared(of_shape, [], defaults, f"Draws from {text}.")
    )
    operator(f"_random_{name}_like", same_shape=True)(
        _declared(like, ["data"], defaults, f"Draws from {text}, in the shape and type of `data`.")
    )
    operator(f"_sample_{name}", f"sample_{name}", dtypes=_floats)(
        _declared(for_each, inputs, {}, f"`shape` draws from {text}, for each element given.")
    )


_define(
    distributions.uniform,
    "the uniform distribution from `low` up to `high`",
    _Parameter("low", "low", 0.0),
    _Parameter("high", "high", 1.0),
)
_define(
    distributions.normal,
    "the normal distribution of a mean and a standard deviation",
    _Parameter("loc", "mu", 0.0),
    _Parameter("scale", "sigma", 1.0, "at least 0"),
)
_define(
    distributions.exponential,
    "the exponential distribution of rate `lam`",
    _Parameter("lam", "lam", 1.0, "above 0"),
)
_define(
    distributions.gamma,
    "the gamma distribution of shape `alpha` and scale `beta`",
    _Parameter("alpha", "alpha", 1.0, "above 0"),
    _Parameter("beta", "beta", 1.0, "above 0"),
)
_define(
    distributions.poisson,
    "the Poisson distribution of rate `lam`",
    _Parameter("lam", "lam", 1.0, "at least 0"),
)
_define(
    distributions.negative_binomial,
    "the number of failures before `k` successes of probability `p`",
    _Parameter("k", "k", 1, "at least 0"),
    _Parameter("p", "p", 1.0, "above 0 and at most 1"),
)
_define(
    distributions.generalized_negative_binomial,
    "the negative binomial distribution of mean `mu` and dispersion `alpha`",
    _Parameter("mu", "mu", 1.0, "at least 0"),
    _Parameter("alpha", "alpha", 1.0, "at least 0"),
)


def _long_bits(random: Random, shape: Shape) -> Tensor:
    return random.bits(shape).astype(UINT64) << 32 | random.bits(shape).astype(UINT64)


@operator(
    "_random_randint",
    "random_randint",
    shapes=stated_shape,
    dtypes=lambda dtype: {"output": INT32 if dtype is None else dtype},
    ignored=["ctx"],
)
def random_randint(
    *,
    low: int,
    high: int,
    shape: Ints | None = None,
    dtype: DType | None = None,
    random: Random,
    output: Shape,
) -> Tensor:
    """Draws of whole numbers from `low` up to, but never, `high`."""
    dtype = INT32 if dtype is None else dtype
    if dtype not in (INT32, INT64):
        raise MXNetError(f"dtype must be int32 or int64, not {dtype.name}")
    bound = 2 ** (8 * dtype.itemsize - 1)
    if not -bound <= low < high <= bound:
        raise MXNetError(f"there is no range of {dtype.name} from {low} up to {high}")
    return P.fmod(_long_bits(random, output), high - low).astype(dtype) + low


@operator("_shuffle", "shuffle", same_shape=True)
def shuffle(data: Tensor, *, random: Random) -> Tensor:
    """`data`, in a random order along its first axis."""
    return P.take(data, P.argsort(_long_bits(random, data.shape[:1])))


def _count_not_above(rows: Tensor, values: Tensor) -> Tensor:
    """A binary search: how many entries of each ascending row, its last aside, each value meets."""
    last = rows.shape[1] - 1
    count = P.full(values.shape, 0, INT64)
    for stride in reversed(doublings(rows.shape[1])):
        trial = P.minimum(count + stride, last)
        count = P.where(P.take_along_axis(rows, trial - 1, 1) <= values, trial, count)
    return count


@operator(
    "_sample_multinomial",
    "sample_multinomial",
    outputs=lambda get_prob: ["output0", "output1"] if get_prob else ["output"],
    dtypes=lambda data: {"output1": data},
)
def sample_multinomial(
    data: Tensor,
    *,
    shape: Ints = (),
    get_prob: bool = False,
    dtype: DType = INT32,
    random: Random,
) -> list[Tensor]:
    """`shape` draws of an index along the last axis, which holds probabilities.

    With `get_prob`, the logarithm of each draw's probability follows, and has a gradient.
    """
    classes = data.shape[-1]
    check_can_number(classes, dtype)
    rows = data.reshape(-1, classes)
    totals = P.cumsum(P.stop_gradient(rows).astype(FLOAT64), 1)
    points = random.uniform((rows.shape[0], math.prod(shape)), FLOAT64) * totals[:, -1:]
    chosen = _count_not_above(totals, points)
    outputs = [chosen.astype(dtype), P.log(P.take_along_axis(rows, chosen, 1))]
    return [y.reshape(*((*data.shape[:-1], *shape) or (1,))) for y in outputs[: 1 + get_prob]]


def _draw_distinct(seeds: Array, samples: Array, trials: Array, seen: Array, limit: int) -> None:
    """Two of Lehmer's generators make each number. `seen` is a hash table with linear probing."""
    for row in range(samples.shape[0]):
        coarse, fine = 1 + seeds[row, 0] % 2147483562, 1 + seeds[row, 1] % 2147483398
        for slot in range(seen.shape[1]):
            seen[row, slot] = -1
        found, tried = 0, 0
        while found < samples.shape[1]:
            coarse, fine = coarse * 40014 % 2147483563, fine * 40692 % 2147483399
            share = (coarse - 1 + fine / 2147483399) / 2147483562
            value = min(int(math.exp(share * math.log(limit + 1.0))) - 1, limit - 1)
            slot = value % 2147483647 * 48271 % seen.shape[1]
            while seen[row, slot] >= 0 and seen[row, slot] != value:
                slot = (slot + 1) % seen.shape[1]
            if seen[row, slot] < 0:
                seen[row, slot] = value
                samples[row, found] = value
                found += 1
            tried += 1
        trials[row] = tried


@operator(
    "_sample_unique_zipfian",
    outputs=lambda: 2,
    dtypes=lambda: {"output0": INT64, "output1": INT64},
)
def sample_unique_zipfian(
    *, range_max: int, shape: Ints | None = None, random: Random
) -> list[Tensor]:
    """Rows of distinct log-uniform classes below `range_max`, and the draws that each row took."""
    if shape is None or len(shape) != 2 or not 0 <= shape[1] <= range_max < 2**53:
        raise MXNetError(f"shape must be (rows, at most range_max={range_max}), not {shape}")
    rows, count = shape
    results = [TensorType(s, INT64) for s in (shape, (rows,), (rows, 2 * count + 1))]
    seeds = random.bits((rows, 2)).astype(INT64)
    return P.routine(_draw_distinct, [seeds], results, [range_max], batched=True)[:2]
