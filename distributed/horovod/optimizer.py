"""An optimizer that follows the mean gradient of all ranks."""

from typing import Any

from symbind._mpi import collectives
from symbind._mpi.world import join
from symbind.base.errors import BadType
from symbind.ndarray import NDArray
from symbind.optimizer.optimizer import Index, Optimizer

_State = tuple[object, dict[str, Optimizer]]  # Python's own form: the attributes, and the slots


def _add_up(index: Any, grad: Any) -> None:
    """Replace a gradient, or each of a list, by its sum over the ranks."""
    indices, grads = (index, grad) if isinstance(index, list | tuple) else ([index], [grad])
    for total, own in zip(collectives.allreduce(indices, grads), grads, strict=True):
        total.copyto(own)


class DistributedOptimizer(Optimizer):
    """Adds gradients up over the ranks, and divides `rescale_grad` by their number.

    It shares all attributes with the optimizer that it wraps. A module takes that one out, and
    does the adding in buckets. The other two arguments are hints that are not needed here.
    """

    __slots__ = ("_optimizer",)

    def __init__(
        self, optimizer: Optimizer, gradient_predivide_factor: float = 1.0, num_groups: int = 0
    ) -> None:
        if not isinstance(optimizer, Optimizer) or isinstance(optimizer, DistributedOptimizer):
            raise BadType(f"DistributedOptimizer cannot wrap a {type(optimizer).__name__}")
        self._wrap(optimizer)
        self.rescale_grad /= join().size

    def _wrap(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self.__dict__ = optimizer.__dict__

    def __getstate__(self) -> _State:
        return None, {"_optimizer": self._optimizer}

    def __setstate__(self, state: _State) -> None:
        """A copy must share its attributes too, or a new learning rate would not take effect."""
        self._wrap(state[1]["_optimizer"])

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_optimizer"), name)

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._optimizer.create_state(index, weight)

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        return self._optimizer.create_state_multi_precision(index, weight)

    def _puts_master_last(self, weight: NDArray) -> bool:
        return self._optimizer._puts_master_last(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        _add_up(index, grad)
        self._optimizer.update(index, weight, grad, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        _add_up(index, grad)
        self._optimizer.update_multi_precision(index, weight, grad, state)
