"""Layers that MXNet kept in `contrib`."""

from collections.abc import Sized
from typing import Any, ClassVar, Self

from symbind.context import num_gpus
from symbind.gluon._errors import Mismatch
from symbind.gluon.block import HybridBlock
from symbind.gluon.nn import BatchNorm, Embedding, HybridSequential, Sequential
from symbind.gluon.nn.basic_layers import Stack
from symbind.gluon.nn.conv_layers import Sizes, in_three_ranks, per_axis
from symbind.gluon.parameter import ParameterDict
from symbind.ndarray import concat

__all__ = [
    "Concurrent",
    "HybridConcurrent",
    "Identity",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "SparseEmbedding",
    "SyncBatchNorm",
]


class _Branches(Stack):
    def __init__(
        self, axis: int = -1, prefix: str | None = None, params: ParameterDict | None = None
    ) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def _emptied(self) -> Self:
        part = super()._emptied()
        part.axis = self.axis
        return part


class Concurrent(_Branches, Sequential):
    """Runs all its blocks on the same input, and joins their outputs along `axis`."""

    def forward(self, x: Any) -> Any:
        return concat(*[block(x) for block in self], dim=self.axis)


class HybridConcurrent(_Branches, HybridSequential):
    """`Concurrent`, for hybrid blocks."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.concat(*[block(x) for block in self], dim=self.axis)


class Identity(HybridBlock):
    """Its input."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SparseEmbedding(Embedding):
    """`Embedding`, whose weight and gradient are both `row_sparse`."""

    _stype = "row_sparse"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"sparse_grad": True})


class SyncBatchNorm(BatchNorm):
    """`BatchNorm`, for one context. Pooling statistics over several is refused."""

    def __init__(
        self, in_channels: int = 0, num_devices: int | None = None, *args: Any, **kwargs: Any
    ) -> None:
        kwargs["in_channels"] = in_channels
        super().__init__(1, *args, **kwargs)
        del self._kwargs["axis"]
        self._kwargs |= {"ndev": num_devices or 1, "key": self.prefix}
        if (num_devices or num_gpus()) > 1:
            self.gamma.when_initialized(_require_one_context)

    def _operator(self, F: Any) -> Any:
        return F.contrib.SyncBatchNorm


def _require_one_context(copies: Sized) -> None:
    if len(copies) > 1:
        raise Mismatch("SyncBatchNorm cannot pool statistics over contexts: use one, or BatchNorm")


class _PixelShuffle(HybridBlock):
    _rank: ClassVar[int]

    def __init__(self, factor: Sizes) -> None:
        super().__init__()
        self._factors = per_axis("factor", factor, self._rank)

    def _settings(self) -> str:
        return str(self._factors[0] if self._rank == 1 else self._factors)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # The last factor varies fastest among the channels, so it comes off first.
        for axis, factor in reversed(list(enumerate(self._factors))):
            order = list(range(self._rank + 3))
            order.insert(axis + 3, order.pop(2))
            parted = F.reshape(x, shape=(0, -4, -1, factor, -2)).transpose(axes=order)
            x = F.reshape(parted, shape=(0,) * (axis + 2) + (-3, -2))
        return x


PixelShuffle1D, PixelShuffle2D, PixelShuffle3D = in_three_ranks(
    "PixelShuffle{}D", _PixelShuffle, "Enlarges {}-D data by `factor`, from its channels.", __name__
)
