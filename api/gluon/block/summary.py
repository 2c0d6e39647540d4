"""The table that `Block.summary` prints."""

from collections.abc import Sequence
from typing import Any

from symbind.gluon.parameter import Parameter
from symbind.ndarray import NDArray

_WIDTH = 80


class Summary:
    def __init__(self, inputs: Sequence[Any]) -> None:
        self._rows: list[tuple[str, str, object]] = [("Input", _shapes(inputs), 0)]
        self._sizes: dict[Parameter, int] = {}
        self._used = 0

    def add(self, block: Any, inputs: object, result: object) -> None:
        """A forward hook. Containers get no row, nor does the tracing that infers shapes."""
        if (block._children and not block.params.keys()) or not (shapes := _shapes([result])):
            return
        sizes = {x: x.list_data()[0].size for x in block.params.values()}
        self._sizes |= sizes
        self._used += sum(sizes.values())
        self._rows.append(
            (f"{type(block).__name__}-{len(self._rows)}", shapes, sum(sizes.values()))
        )

    def __str__(self) -> str:
        head = "Layer", "Output shape", "Parameters"
        first, *rows = (f"{a:>24} {b:>42} {c:>12}" for a, b, c in (head, *self._rows))
        total = sum(self._sizes.values())
        learning = sum(size for x, size in self._sizes.items() if x.grad_req != "null")
        sums = f"{total:,} parameters, of which {learning:,} learn"
        if self._used > total:
            sums += f"; with each use of shared ones, {self._used:,}"
        return "\n".join([first, "=" * _WIDTH, *rows, "=" * _WIDTH, sums])


def _shapes(nested: Sequence[Any]) -> str:
    texts = (
        str(x.shape) if isinstance(x, NDArray) else _shapes(x)
        for x in nested
        if isinstance(x, NDArray | list | tuple)
    )
    return ", ".join(filter(None, texts))
