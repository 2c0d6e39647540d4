"""Containers, dense layers, and layers that only wrap a function."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

from symbind import ndarray
from symbind.gluon._errors import Mismatch
from symbind.gluon.block import Block, HybridBlock
from symbind.gluon.nn.activations import activation_of

__all__ = [
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "HybridLambda",
    "HybridSequential",
    "Lambda",
    "Sequential",
]


class Stack(Block):
    """A block whose children are a list."""

    def add(self, *blocks: Block) -> None:
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._children.values()))

    def __getitem__(self, key: int | slice) -> Any:
        """A child, or a block of the same kind that shares a slice of them."""
        if not isinstance(key, slice):
            return list(self._children.values())[key]
        part = self._emptied()
        part.add(*list(self._children.values())[key])
        return part

    def _emptied(self) -> Self:
        return type(self)(prefix=self._prefix)

    def _in_turn(self, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x


class Sequential(Stack):
    """Runs the blocks that were added to it, each on the result of the last."""

    def forward(self, x: Any) -> Any:
        return self._in_turn(x)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        if self._children and all(isinstance(child, HybridBlock) for child in self):
            message = f"The layers of {self.name} are compiled one by one: use HybridSequential"
            warnings.warn(message, stacklevel=2)
        super().hybridize(active, **kwargs)


class HybridSequential(Stack, HybridBlock):
    """`Sequential`, for hybrid blocks, which are then compiled together."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self._in_turn(x)


class Dense(HybridBlock):
    """`activation(x @ weight.T + bias)`, over the last axis or, with `flatten`, a sample."""

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units, self._in_units, self._flatten = units, in_units, flatten
        self.weight = weight_of(self, "weight", (units, in_units), weight_initializer, dtype=dtype)
        self.bias = (
            weight_of(self, "bias", (units,), bias_initializer, dtype=dtype) if use_bias else None
        )
        self.act = activation_of(self, activation)

    def _settings(self) -> str:
        return f"{self.weight.shape[1] or None} -> {self.weight.shape[0]}, {self.act or 'linear'}"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        options = {"no_bias": bias is None, "num_hidden": self._units, "flatten": self._flatten}
        y = F.FullyConnected(x, weight, bias, name="fwd", **options)
        return y if self.act is None else self.act(y)


class Dropout(HybridBlock):
    """In training, zeroes a share `rate` of the elements, alike along `axes`; scales the rest."""

    def __init__(self, rate: float, axes: Any = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def _settings(self) -> str:
        return f"p = {self._rate}, axes={self._axes}"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if self._rate > 0:
            return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd")
        return F.identity(x)


class Embedding(HybridBlock):
    """A learnt vector for each index. With `sparse_grad`, a step costs the rows that it uses."""

    _stype = "default"

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim, "dtype": dtype}
        storage = {"stype": self._stype, "grad_stype": "row_sparse" if sparse_grad else "default"}
        if sparse_grad:
            self._kwargs["sparse_grad"] = True
        shape = input_dim, output_dim
        self.weight = weight_of(self, "weight", shape, weight_initializer, dtype=dtype, **storage)

    def _settings(self) -> str:
        return "{input_dim} -> {output_dim}, {dtype}".format(**self._kwargs)

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._kwargs["dtype"] = dtype

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)


class Flatten(HybridBlock):
    """All axes but the first as one."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)


class _Function(Block):
    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        if not (hasattr(ndarray, function) if isinstance(function, str) else callable(function)):
            raise Mismatch(f"{function!r} is neither a function nor the name of an operator")
        self._func = function

    def _settings(self) -> str:
        return str(getattr(self._func, "__name__", self._func))


class Lambda(_Function):
    """A function of arrays, or the operator of a name, as a block."""

    def forward(self, *args: Any) -> Any:
        return (getattr(ndarray, self._func) if isinstance(self._func, str) else self._func)(*args)


class HybridLambda(_Function, HybridBlock):
    """A function of `F` and tensors, or the operator of a name, as a hybrid block."""

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        if isinstance(self._func, str):
            return getattr(F, self._func)(x, *args)
        return self._func(F, x, *args)


def weight_of(owner: Block, name: str, shape: Any, init: Any, **options: Any) -> Any:
    """A parameter of a layer, whose shape may be left open."""
    return owner.params.get(name, shape=shape, init=init, allow_deferred_init=True, **options)
