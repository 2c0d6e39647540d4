"""Compiles a function that updates many arrays, such as an optimizer's step, into one push."""

from collections.abc import Callable, Mapping, Sequence

from symbind import engine as engines
from symbind.compiler import Computation, Target
from symbind.compiler.build import UPDATE
from symbind.engine import Engine
from symbind.ops import primitives as P
from symbind.ops.primitives import Tensor
from symbind.runtime.context import current_context
from symbind.runtime.eager.ndarray import NDArray
from symbind.runtime.plan import target_for
from symbind.runtime.steps import all_steps, reusable


class InPlaceFunction:
    """`function(tensors)` gets a tensor for each of `arrays`, and maps some of them to new values.

    It is traced and compiled once. Values that change from push to push belong in a small array.
    If any array is poisoned, a push changes none that the function reads.
    """

    def __init__(
        self,
        function: Callable[[Sequence[Tensor]], Mapping[Tensor, Tensor]],
        arrays: Sequence[NDArray],
        name: str = "update",
        target: Target | str | None = None,
    ) -> None:
        buffers = {str(position): array.handle for position, array in enumerate(arrays)}
        names = {P.placeholder(key, buffer.type): key for key, buffer in buffers.items()}
        with P.in_layer(name):
            stores = {
                names[x]: P.broadcast_to(value.astype(x.dtype), x.shape)
                for x, value in function(list(names)).items()
            }
        ctx = arrays[0].context if arrays else current_context()
        self.program = target_for(ctx, target).compile(Computation({UPDATE: stores}))
        self._operations = reusable(all_steps(self.program, buffers, stores, ctx), name, ctx)

    def push(self, engine: Engine | str | None = None) -> None:
        chosen = engines.get(engine)
        for operation in self._operations:
            chosen.push_operator(operation)
