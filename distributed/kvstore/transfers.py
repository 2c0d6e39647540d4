"""Sums and copies between the contexts of one process."""

from collections.abc import Callable, Hashable, Iterator, Sequence

from symbind import ndarray
from symbind.formats.entries import DENSE
from symbind.ndarray import NDArray
from symbind.ops.primitives import Tensor, widen
from symbind.runtime.in_place import InPlaceFunction

Copies = Sequence[Sequence[NDArray]]  # For each key, an array on each context.

_Stores = Callable[[list[Tensor]], dict[Tensor, Tensor]]


def _sum_into_first(tensors: list[Tensor]) -> dict[Tensor, Tensor]:
    total, first, *others = tensors
    return {total: sum(map(widen, others), widen(first))}


class Transfers:
    """Work on many arrays is compiled into one push, once the same arrays have come twice."""

    def __init__(self) -> None:
        self._sums: dict[Hashable, NDArray] = {}
        self._last: dict[Hashable, tuple[list[object], InPlaceFunction | None]] = {}

    def sums(self, keys: Sequence[Hashable], parts: Copies) -> list[NDArray]:
        """Each key's sum, in an array that the next call for that key overwrites."""
        totals = [self.sum_array(key, xs[0]) for key, xs in zip(keys, parts, strict=True)]
        groups = [[total, *xs] for total, xs in zip(totals, parts, strict=True)]
        for total, *terms in (group for group in groups if group[0].stype != DENSE):
            ndarray.add_n(*terms, out=total)
        groups = [group for group in groups if group[0].stype == DENSE]
        if not self._pushed(("sum", *keys), groups, _sum_into_first):
            for total, *terms in groups:
                ndarray.add_n(*(x.as_in_context(total.context) for x in terms), out=total)
        return totals

    def spread(self, keys: Sequence[Hashable], copies: Copies) -> None:
        """Copy each key's first array into its others."""
        if all(len(arrays) == 1 for arrays in copies):
            return
        if not self._pushed(("spread", *keys), copies, lambda xs: dict.fromkeys(xs[1:], xs[0])):
            for first, *others in copies:
                for copy in others:
                    first.copyto(copy)

    def sum_array(self, key: Hashable, like: NDArray) -> NDArray:
        """The array that holds this key's sum."""
        kept = self._sums.get(key)
        if kept is None or (kept.handle.type, kept.stype) != (like.handle.type, like.stype):
            self._sums[key] = ndarray.zeros(like.shape, like.context, like.dtype, like.stype)
        return self._sums[key]

    def _pushed(self, job: Hashable, groups: Copies, stores: _Stores) -> bool:
        """Push `stores` of each group as one operation, unless these arrays are new to this job."""
        arrays = [array for group in groups for array in group]
        handles: list[object] = [array.handle for array in arrays]
        seen, function = self._last.get(job, ([], None))
        if seen != handles or not arrays or any(x.stype != DENSE for x in arrays):
            self._last[job] = handles, None
            return False

        def all_stores(tensors: Sequence[Tensor]) -> dict[Tensor, Tensor]:
            rest: Iterator[Tensor] = iter(tensors)
            each = (stores([next(rest) for _ in group]) for group in groups)
            return {x: value for found in each for x, value in found.items()}

        function = function or InPlaceFunction(all_stores, arrays, "kvstore")
        self._last[job] = handles, function
        function.push()
        return True
