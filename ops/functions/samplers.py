"""The functions of `mx.sym.random` and `mx.nd.random`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike

from symbind.base import MXNetError
from symbind.ops.functions.operators import Function, OperatorFunctions

Size = int | Sequence[int] | None
Type = DTypeLike | None


class Samplers:
    """A distribution's parameters are all numbers, or all tensors: then each gets `shape` draws."""

    def __init__(self, functions: OperatorFunctions) -> None:
        self._functions = functions

    def by_name(self) -> dict[str, Function]:
        """The samplers, for a module to take as its own functions."""
        names = (name for name in vars(Samplers) if not name.startswith("_") and name != "by_name")
        return {name: getattr(self, name) for name in names}

    def uniform(
        self, low: Any = 0, high: Any = 1, shape: Size = None, dtype: Type = None, **kwargs: Any
    ) -> Any:
        """Draws from the uniform distribution on [low, high)."""
        return self._draw("uniform", (low, high), shape, dtype, kwargs)

    def normal(
        self, loc: Any = 0, scale: Any = 1, shape: Size = None, dtype: Type = None, **kwargs: Any
    ) -> Any:
        """Draws from the normal distribution with mean `loc` and standard deviation `scale`."""
        return self._draw("normal", (loc, scale), shape, dtype, kwargs)

    def randn(self, *shape: int, loc: Any = 0, scale: Any = 1, **kwargs: Any) -> Any:
        """`normal`, with the shape given extent by extent."""
        return self.normal(loc, scale, shape or None, **kwargs)

    def poisson(self, lam: Any = 1, shape: Size = None, dtype: Type = None, **kwargs: Any) -> Any:
        """Draws from the Poisson distribution with mean `lam`."""
        return self._draw("poisson", (lam,), shape, dtype, kwargs)

    def exponential(
        self, scale: Any = 1, shape: Size = None, dtype: Type = None, **kwargs: Any
    ) -> Any:
        """Draws from the exponential distribution with mean `scale`."""
        if not isinstance(scale, self._functions.input_type) and scale <= 0:
            raise MXNetError(f"The scale of exponential must be positive, not {scale}")
        return self._draw("exponential", (1.0 / scale,), shape, dtype, kwargs)

    def gamma(
        self, alpha: Any = 1, beta: Any = 1, shape: Size = None, dtype: Type = None, **kwargs: Any
    ) -> Any:
        """Draws from the gamma distribution with shape `alpha` and scale `beta`."""
        return self._draw("gamma", (alpha, beta), shape, dtype, kwargs)

    def negative_binomial(
        self, k: Any = 1, p: Any = 1, shape: Size = None, dtype: Type = None, **kwargs: Any
    ) -> Any:
        """Draws of the failures before `k` successes, each of probability `p`."""
        return self._draw("negative_binomial", (k, p), shape, dtype, kwargs)

    def generalized_negative_binomial(
        self, mu: Any = 1, alpha: Any = 1, shape: Size = None, dtype: Type = None, **kwargs: Any
    ) -> Any:
        """Draws from the negative binomial distribution with mean `mu` and dispersion `alpha`."""
        return self._draw("generalized_negative_binomial", (mu, alpha), shape, dtype, kwargs)

    def randint(
        self, low: int, high: int, shape: Size = None, dtype: Type = None, **kwargs: Any
    ) -> Any:
        """Whole numbers from [low, high), all equally likely."""
        return self._functions["_random_randint"](low, high, shape=shape, dtype=dtype, **kwargs)

    def multinomial(
        self,
        data: Any,
        shape: Size = None,
        get_prob: bool = False,
        dtype: Type = "int32",
        **kwargs: Any,
    ) -> Any:
        """Indices drawn with the probabilities along the last axis; `get_prob` adds their logs."""
        sample = self._functions["_sample_multinomial"]
        return sample(data, shape=shape, get_prob=get_prob, dtype=dtype, **kwargs)

    def shuffle(self, data: Any, **kwargs: Any) -> Any:
        """`data`, in a random order along its first axis."""
        return self._functions["_shuffle"](data, **kwargs)

    def _draw(
        self, law: str, parameters: Sequence[Any], shape: Size, dtype: Type, kwargs: dict[str, Any]
    ) -> Any:
        kinds = {isinstance(parameter, self._functions.input_type) for parameter in parameters}
        if len(kinds) > 1:
            raise MXNetError(f"The parameters of {law} must be all numbers or all tensors")
        name = f"_sample_{law}" if True in kinds else f"_random_{law}"
        return self._functions[name](*parameters, shape=shape, dtype=dtype, **kwargs)
