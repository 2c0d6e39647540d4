"""The operator functions of `mx.nd`, each of which runs its operator at once."""

from collections.abc import Hashable
from typing import Any

from symbind.base import MXNetError
from symbind.ops.attributes import to_text
from symbind.ops.declaration import Operator
from symbind.ops.functions.operators import OperatorFunctions, Request
from symbind.runtime.eager.ndarray import NDArray, invoke

_SIMPLE = frozenset({bool, int, float, str, tuple, type(None)})
_CALLS_KEPT = 4096


def _run(request: Request) -> NDArray | list[NDArray]:
    operator, attrs, out = request.operator, request.attrs, request.out
    try:
        inputs = request.inputs()
    except MXNetError as error:
        raise MXNetError(f"{request.function_name}: {error}") from None
    for key, value in _implied(out, bool(inputs)).items():
        if key in operator.attributes and attrs.get(key, "None") in ("None", "()"):
            attrs[key] = to_text(value)
    return _one_or_all(invoke(operator, inputs, attrs, out, request.ctx))


def _one_or_all(results: list[NDArray]) -> NDArray | list[NDArray]:
    return results[0] if len(results) == 1 else results


def _implied(out: object, has_inputs: bool) -> dict[str, object]:
    """Attributes that may be left out. Values made from nothing fit `out`, or else there is one."""
    if not isinstance(out, NDArray):
        return {} if has_inputs else {"shape": (1,)}
    return {"dtype": out.dtype} | ({} if has_inputs else {"shape": out.shape})


class _Functions(OperatorFunctions):
    """Remembers the attributes of plain calls: arrays by position, and simple values by name."""

    def __init__(self) -> None:
        super().__init__("symbind.ndarray", _run, NDArray)
        self._known: dict[Hashable, dict[str, str]] = {}

    def _call(
        self, operator: Operator, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not _SIMPLE.issuperset(map(type, kwargs.values())):
            return super()._call(operator, name, args, kwargs)
        key = operator, repr(kwargs), *map(type, args)
        arrays = [x for x in args if x is not None]
        if (attrs := self._known.get(key)) is not None:
            return _one_or_all(invoke(operator, arrays, attrs))
        result = _run(request := self._request(operator, name, args, kwargs))
        if request.operator is operator and list(map(id, request.inputs())) == list(
            map(id, arrays)
        ):
            if len(self._known) >= _CALLS_KEPT:
                self._known.clear()
            self._known[key] = request.attrs
        return result


functions = _Functions()
functions.add_methods()
if "__getattr__" in vars(NDArray):
    del NDArray.__getattr__  # It only led here, and it slows every look-up.
