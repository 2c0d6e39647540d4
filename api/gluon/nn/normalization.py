"""Layers that standardize, and then scale by `gamma` and shift by `beta`.

`scale` and `center` say whether these two are learnt.
"""

from typing import Any

from symbind.gluon.block import HybridBlock
from symbind.gluon.nn.basic_layers import weight_of
from symbind.graph.types import FLOAT16, as_dtype

__all__ = ["BatchNorm", "BatchNormReLU", "GroupNorm", "InstanceNorm", "LayerNorm"]


class _Normalization(HybridBlock):
    _kwargs: dict[str, Any]

    def _declare(self, size: int, scale: bool, center: bool, inits: tuple[Any, Any]) -> None:
        self.gamma, self.beta = (
            weight_of(self, name, (size,), init, grad_req="write" if learns else "null")
            for name, learns, init in zip(("gamma", "beta"), (scale, center), inits, strict=True)
        )

    def _settings(self) -> str:
        shown = self._kwargs | {"in_channels": self.gamma.shape[0] or None}
        return ", ".join(f"{key}={value}" for key, value in shown.items())


class BatchNorm(_Normalization):
    """Standardizes each channel: in training over the batch, and else by running statistics."""

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"axis": axis, "eps": epsilon, "momentum": momentum}
        self._kwargs |= {"fix_gamma": not scale, "use_global_stats": use_global_stats}
        self.in_channels = in_channels
        self._declare(in_channels, scale, center, (gamma_initializer, beta_initializer))
        self.gamma._differentiable, self.beta._differentiable = scale, center
        inits = {
            "running_mean": running_mean_initializer,
            "running_var": running_variance_initializer,
        }
        self.running_mean, self.running_var = (
            weight_of(self, name, (in_channels,), init, grad_req="null", differentiable=False)
            for name, init in inits.items()
        )

    def cast(self, dtype: Any) -> None:
        super().cast("float32" if as_dtype(dtype) == FLOAT16 else dtype)

    def _operator(self, F: Any) -> Any:
        return F.BatchNorm

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        normalize = self._operator(F)
        return normalize(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class BatchNormReLU(BatchNorm):
    """`BatchNorm`, and then ReLU."""

    def _operator(self, F: Any) -> Any:
        return F.contrib.BatchNormWithReLU


class InstanceNorm(_Normalization):
    """Standardizes each channel of each sample."""

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon = axis, epsilon
        self._declare(in_channels, scale, center, (gamma_initializer, beta_initializer))

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        def swapped(y: Any) -> Any:
            return y if self._axis == 1 else y.swapaxes(1, self._axis)

        return swapped(F.InstanceNorm(swapped(x), gamma, beta, name="fwd", eps=self._epsilon))


class LayerNorm(_Normalization):
    """Standardizes along one axis."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon = axis, epsilon
        self._declare(in_channels, scale, center, (gamma_initializer, beta_initializer))

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma, beta, axis=self._axis, eps=self._epsilon)


class GroupNorm(_Normalization):
    """Standardizes each group of channels of each sample."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "num_groups": num_groups}
        self._declare(num_groups, scale, center, (gamma_initializer, beta_initializer))

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(data, gamma, beta, **self._kwargs)
