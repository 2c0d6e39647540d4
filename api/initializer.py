"""First values for weights, chosen by their names. Also known as `mx.init`."""

from __future__ import annotations

import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from symbind import ndarray
from symbind.base import MXNetError
from symbind.base.registry import Registry
from symbind.formats.packed_rnn import PackedRnn
from symbind.graph.types import Array
from symbind.ndarray import NDArray
from symbind.runtime.seeds import next_seed

__all__ = [
    "Bilinear",
    "Constant",
    "FusedRNN",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]

Fill = Callable[[str, NDArray], object]

# The method for each ending of a name. Subclasses written for MXNet override these methods.
_METHODS = {
    "weight": "_init_weight",
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    **dict.fromkeys(("min", "moving_mean", "running_mean", "moving_avg"), "_init_zero"),
    "moving_inv_var": "_init_zero",
    **dict.fromkeys(("max", "moving_var", "running_var"), "_init_one"),
}


class InitDesc(str):
    """A variable's name, with its attributes and the initializer of the whole model."""

    attrs: Mapping[str, str]
    global_init: Fill | None

    def __new__(
        cls, name: str, attrs: Mapping[str, str] | None = None, global_init: Fill | None = None
    ) -> Self:
        desc = super().__new__(cls, name)
        desc.attrs, desc.global_init = attrs or {}, global_init
        return desc


class Initializer:
    """Call it with a name and an array to fill. A subclass defines `_init_weight`.

    A variable's own `init` comes first. Otherwise biases, betas and running means start at 0,
    gammas and running variances at 1. `kwargs` are what `dumps` stores.
    """

    _print_func: Callable[[NDArray], object] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def dumps(self) -> str:
        """JSON from which `create` makes this initializer again."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=_as_lists)

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Initializer) and type(other) is type(self)
        return is_alike and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def set_verbosity(
        self, verbose: bool = False, print_func: Callable[[NDArray], object] | None = None
    ) -> Self:
        """Log `print_func(array)`, by default its root mean square, for each array filled."""
        self._print_func = (print_func or root_mean_square) if verbose else None
        return self

    def __call__(self, desc: str, arr: NDArray) -> None:
        if isinstance(desc, InitDesc) and desc.global_init is None:
            desc.global_init = self
        self._method_for(desc)(desc, arr)
        if self._print_func is not None:
            logging.info("Initialized %s: %s", desc, self._print_func(arr))

    def _method_for(self, name: str) -> Fill:
        if not isinstance(name, InitDesc):  # Scripts from before InitDesc rely on these prefixes.
            if name.startswith("upsampling"):
                return self._init_bilinear
            if name.startswith("stn_loc") and name.endswith(("weight", "bias")):
                return Constant(0 if name.endswith("weight") else [1, 0, 0, 0, 1, 0])._init_weight
        elif own := name.attrs.get("__init__"):
            return create(own)._init_weight
        matching = (method for ending, method in _METHODS.items() if name.endswith(ending))
        method: Fill = getattr(self, next(matching, "_init_default"))
        return method

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight")

    def _init_zero(self, name: str, arr: NDArray) -> None:
        arr[:] = 0

    def _init_one(self, name: str, arr: NDArray) -> None:
        arr[:] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_bilinear(self, name: str, arr: NDArray) -> None:
        if arr.ndim != 4:
            raise MXNetError(f"A bilinear filter has 4 axes, but {name} has shape {arr.shape}")
        factor = math.ceil(arr.shape[3] / 2)
        centre = factor - 0.5 - factor % 2 / 2
        rows, columns = (1 - abs(np.arange(side) - centre) / factor for side in arr.shape[2:])
        arr[:] = np.outer(rows, columns)

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise MXNetError(
            f"The name {str(name)!r} does not end in weight, bias, gamma or beta, so it is unclear "
            "how to initialize it. Give its variable an `init`; or, if it is an input, list it in "
            "data_names or label_names."
        )


def _as_lists(value: Any) -> Any:
    return np.asarray(value, np.float64).tolist()


def root_mean_square(array: NDArray) -> float:
    return float(np.sqrt(np.square(array.asnumpy(), dtype=np.float64).mean()))


def _random(arr: NDArray, is_uniform: bool, scale: float) -> Array:
    """Values for `arr`. NumPy draws them, so nothing is compiled, yet `mx.random.seed` decides."""
    generator = np.random.default_rng(next_seed(arr.context))
    if is_uniform:
        return (generator.random(arr.shape, np.float32) - 0.5) * (2 * scale)
    return generator.standard_normal(arr.shape, np.float32) * scale


def _choice(what: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise MXNetError(f"{what} is one of {', '.join(choices)}, not {value!r}")
    return value


_registry = Registry(Initializer, "initializer")
register = _registry.register
alias = _registry.alias
create = _registry.create


@register
@alias("zeros")
class Zero(Initializer):
    """Weights of 0."""

    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    """Weights of 1."""

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """Weights that hold `value`, a number or an array."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = self.value


@register
class Uniform(Initializer):
    """Weights between `-scale` and `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = _random(arr, True, self.scale)


@register
class Normal(Initializer):
    """Weights with mean 0 and standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = _random(arr, False, self.sigma)


@register
class Orthogonal(Initializer):
    """`scale` times a matrix with orthonormal rows or columns, all axes but the first being one."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale = scale
        self.rand_type = _choice("rand_type", rand_type, "uniform", "normal")

    def _init_weight(self, name: str, arr: NDArray) -> None:
        matrix = _random(arr, self.rand_type == "uniform", 1).reshape(len(arr), -1)
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        arr[:] = self.scale * (left @ right).reshape(arr.shape)


@register
class Xavier(Initializer):
    """Weights whose bound or deviation is `sqrt(magnitude / fan)`: the fan "in", "out" or "avg"."""

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = _choice("rnd_type", rnd_type, "uniform", "gaussian")
        self.factor_type = _choice("factor_type", factor_type, "avg", "in", "out")
        self.magnitude = float(magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim < 2:
            raise MXNetError(f"Xavier needs two axes or more, but {name} has shape {arr.shape}")
        fan_in, fan_out = arr.size / arr.shape[0], arr.size / arr.shape[1]
        fan = {"in": fan_in, "out": fan_out, "avg": (fan_in + fan_out) / 2}[self.factor_type]
        arr[:] = _random(arr, self.rnd_type == "uniform", math.sqrt(self.magnitude / fan))


@register
class MSRAPrelu(Xavier):
    """He's Gaussian initialization, for rectifiers with this `slope` below zero."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """The filter with which a deconvolution enlarges an image bilinearly."""

    _init_weight = Initializer._init_bilinear


@register
class LSTMBias(Initializer):
    """Zeros, except `forget_bias` in the second of the four gates."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = np.repeat([0, self.forget_bias, 0, 0], len(arr) // 4)


@register
class FusedRNN(Initializer):
    """Fills each part of a fused RNN's parameters with `init`, or with the model's initializer."""

    def __init__(
        self,
        init: Initializer | str | None,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = None if init is None else create(init)
        self._layout: dict[str, Any] = {
            "num_hidden": num_hidden,
            "num_layers": num_layers,
            "mode": mode,
            "bidirectional": bidirectional,
            "forget_bias": forget_bias,
        }
        super().__init__(init=self._init and self._init.dumps(), **self._layout)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        fill = self._init or getattr(name, "global_init", None)
        if fill is None or fill is self:
            raise MXNetError(f"FusedRNN needs an initializer for the parts of {name}")
        layout = dict(self._layout)
        forget_bias = layout.pop("forget_bias")
        parts = []
        for gate, values in PackedRnn(**layout).unpack(arr.asnumpy()).items():
            part = ndarray.array(values, ctx=arr.context, dtype=arr.dtype)
            if gate.endswith("_f_bias"):
                part[:] = forget_bias
            else:
                fill(InitDesc(gate), part)
            parts.append(part.asnumpy().ravel())
        arr[:] = np.concatenate(parts)


class Load:
    """Values from a dict or a `.params` file, and from `default_init` for names that it lacks."""

    def __init__(
        self,
        param: Mapping[str, NDArray] | str | os.PathLike[str],
        default_init: Fill | None = None,
        verbose: bool = False,
    ) -> None:
        arrays = param if isinstance(param, Mapping) else ndarray.load(param)
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in arrays.items()}
        self.default_init = default_init
        self.verbose = verbose

    def __call__(self, name: str, arr: NDArray) -> None:
        if (stored := self.param.get(name)) is not None:
            if stored.shape != arr.shape:
                raise MXNetError(f"{name} has shape {arr.shape}, but was loaded as {stored.shape}")
            arr[:] = stored
        elif self.default_init is not None:
            self.default_init(name, arr)
        else:
            raise MXNetError(f"{name} was not loaded, and there is no default_init")
        if self.verbose:
            logging.info("Initialized %s by %s", name, "default" if stored is None else "loading")


class Mixed:
    """For each name, the initializer of the first regular expression that matches its start."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Fill]) -> None:
        if len(patterns) != len(initializers):
            raise MXNetError(f"Got {len(patterns)} patterns for {len(initializers)} initializers")
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: NDArray) -> None:
        fill = next((fill for pattern, fill in self.map if pattern.match(name)), None)
        if fill is None:
            raise MXNetError(f"No pattern matches {name}; end the list with '.*'")
        fill(name, arr)
