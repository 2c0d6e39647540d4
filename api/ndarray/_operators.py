"""The operator functions of `mx.nd`, each of which runs its operator at once."""

from symbind.base import MXNetError
from symbind.ops.attributes import to_text
from symbind.ops.functions.operators import OperatorFunctions, Request
from symbind.runtime.eager.ndarray import NDArray, invoke


def _run(request: Request) -> NDArray | list[NDArray]:
    operator, attrs, out = request.operator, request.attrs, request.out
    try:
        inputs = request.inputs()
    except MXNetError as error:
        raise MXNetError(f"{request.function_name}: {error}") from None
    for key, value in _implied(out, bool(inputs)).items():
        if key in operator.attributes and attrs.get(key, "None") in ("None", "()"):
            attrs[key] = to_text(value)
    results = invoke(operator, inputs, attrs, out, request.ctx)
    return results[0] if len(results) == 1 else results


def _implied(out: object, has_inputs: bool) -> dict[str, object]:
    """Attributes that may be left out. Values made from nothing fit `out`, or else there is one."""
    if not isinstance(out, NDArray):
        return {} if has_inputs else {"shape": (1,)}
    return {"dtype": out.dtype} | ({} if has_inputs else {"shape": out.shape})


functions = OperatorFunctions("symbind.ndarray", _run, NDArray)
functions.add_methods()
