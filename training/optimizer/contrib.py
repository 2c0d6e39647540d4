"""The optimizers that MXNet keeps under `optimizer.contrib`."""

from functools import partial
from typing import Any

from symbind.base import MXNetError
from symbind.ndarray import NDArray, zeros
from symbind.ops.mxnet import updates
from symbind.optimizer.compiled import CompiledOptimizer, Rule
from symbind.optimizer.optimizer import Index, register

__all__ = ["GroupAdaGrad"]


@register
class GroupAdaGrad(CompiledOptimizer):
    """AdaGrad with one rate for each row of a matrix, such as an embedding. It has no decay."""

    lazy_update = True
    _state_count = 1

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Index, weight: NDArray) -> Any:
        if weight.ndim != 2:
            name = self.idx2name.get(index, index)
            raise MXNetError(
                f"GroupAdaGrad updates matrices, but {name!r} has shape {weight.shape}"
            )
        return zeros(self._state_shape(weight), weight.context, weight.dtype)

    def _state_shape(self, weight: NDArray) -> tuple[int, ...]:
        return len(weight), 1

    def _rule(self) -> Rule:
        epsilon = self.float_stable_eps
        return partial(updates.group_adagrad_update, epsilon=epsilon, clip_gradient=self._clip)

    def _rates(self, index: Index) -> dict[str, float]:
        rates = super()._rates(index)
        if rates.pop("wd"):
            raise MXNetError(f"GroupAdaGrad has no weight decay, so wd must be 0, not {self.wd}")
        return rates
