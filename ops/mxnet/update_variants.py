"""The steps of `updates` in mixed precision, and for many arrays at once.

Each variant takes its inputs, attributes and arithmetic from the step that it varies.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from symbind.base import MXNetError
from symbind.graph import DType
from symbind.graph.types import FLOAT32
from symbind.ops import primitives as P
from symbind.ops.attributes import Floats, Ints
from symbind.ops.definition import AnyType, State, Updated, operator, variadic_name
from symbind.ops.mxnet import updates
from symbind.ops.mxnet.summaries import all_finite
from symbind.ops.primitives import Tensor

Step = Callable[..., Updated]


def _parameters(*steps: Step) -> tuple[list[Parameter], list[Parameter]]:
    """The inputs of the first step, and the attributes of all."""
    each = [inspect.signature(step, eval_str=True).parameters.values() for step in steps]
    attributes = {p.name: p for found in each for p in found if p.kind is p.KEYWORD_ONLY}
    return [p for p in each[0] if p.kind is not p.KEYWORD_ONLY], list(attributes.values())


def _declared(step: Step, doc: str, *parameters: Parameter) -> Step:
    vars(step)["__signature__"] = inspect.Signature(parameters)
    step.__doc__ = doc
    return step


def _mixed(step: Step, gives_weight: bool = True) -> Step:
    """`step`, taken on `weight32`, a float32 copy that is then rounded to give the weight."""
    inputs, attributes = _parameters(step)
    at = sum(p.annotation != AnyType for p in inputs)  # An array that scales the step stays last.
    kind = State if gives_weight else Tensor
    inputs.insert(at, Parameter("weight32", Parameter.POSITIONAL_OR_KEYWORD, annotation=kind))

    def mixed(*arrays: Tensor, **options: Any) -> Updated:
        new = step(arrays[at], *arrays[1:at], *arrays[at + 1 :], **options)
        if not gives_weight:
            return new
        assert isinstance(new.outputs, Tensor)
        return Updated(new.outputs.astype(arrays[0].dtype), {**new.states, "weight32": new.outputs})

    return _declared(mixed, f"`{step.__name__}` in mixed precision.", *inputs, *attributes)


def _float32_states() -> dict[str, DType]:
    return dict.fromkeys(("mom", "mean", "var", "weight32", "g", "r1", "r2"), FLOAT32)


def _define_mixed(name: str, step: Step, **rules: Any) -> None:
    operator(name, dtypes=_float32_states, **rules)(_mixed(step))


_define_mixed("mp_sgd_update", updates.sgd_update, same_shape=True, ignored=["lazy_update"])
_define_mixed("mp_sgd_mom_update", updates.sgd_mom_update, same_shape=True, ignored=["lazy_update"])
_define_mixed("mp_nag_mom_update", updates.nag_mom_update, same_shape=True)
_define_mixed("_mp_adamw_update", updates.adamw_update, shapes=updates.adamw_shapes)
_define_mixed("mp_lamb_update_phase2", updates.lamb_update_phase2, shapes=updates.lamb_shapes)
operator(
    "mp_lamb_update_phase1", same_shape=True, dtypes=lambda: _float32_states() | {"output": FLOAT32}
)(_mixed(updates.lamb_update_phase1, gives_weight=False))


def _step_each(
    step: Step,
    data: Sequence[Tensor],
    count: int,
    names: Sequence[str],
    own: Sequence[Mapping[str, Any]],
    shared: Sequence[Tensor],
) -> Updated:
    """Step `count` weights, each with the arrays `names`, its `own` options, and `shared`."""
    width = len(names)
    if len(data) != count * width:
        raise MXNetError(f"expected {width} arrays for each of {count} weights, not {len(data)}")
    outputs, changed = [], {}
    for number, options in enumerate(own):
        arrays = data[number * width : (number + 1) * width]
        if any(x.shape != arrays[0].shape for x in arrays):
            raise MXNetError(f"the arrays of weight {number} differ in shape")
        new = step(*arrays, *shared, **options)
        assert isinstance(new.outputs, Tensor)
        outputs.append(new.outputs)
        for name, state in new.states.items():
            changed[variadic_name(number * width + names.index(name))] = state
    return Updated(outputs, changed)


def _define_many(
    name: str,
    step: Step,
    lists: Mapping[str, str],
    count: str = "num_weights",
    is_preloaded: bool = False,
    order: Sequence[str] = (),
    ignored: Sequence[str] = (),
) -> None:
    """Register `step` for several weights, whose arrays come as one flat list.

    `lists` renames the attributes that have a value for each weight. If the operator
    `is_preloaded`, these come as its last arrays instead. The attributes of `step` that are named
    in `order` come first.
    """
    inputs, attributes = _parameters(step)
    names = [p.name for p in inputs if p.annotation != AnyType]
    trailing = len(lists) if is_preloaded else len(inputs) - len(names)

    def many(*data: Tensor, **options: Any) -> Updated:
        weights, last = options.pop(count), len(data) - trailing
        if is_preloaded:
            columns, shared = [P.unstack(x.reshape(-1), 0) for x in data[last:]], data[:0]
        else:
            columns, shared = [options.pop(plural) for plural in lists.values()], data[last:]
        for plural, column in zip(lists.values(), columns, strict=False):
            if len(column) != weights:
                raise MXNetError(f"{plural} has {len(column)} values for {weights} weights")
        own = [options | dict(zip(lists, row, strict=False)) for row in zip(*columns, strict=True)]
        return _step_each(step, data[:last], weights, names, own, shared)

    def dtypes(data: Sequence[DType | None]) -> dict[str, DType]:
        weights = enumerate(data[:: len(names)])
        return {f"output{number}": dtype for number, dtype in weights if dtype is not None}

    def outputs(num_weights: int = 0, num_tensors: int = 0) -> int:
        return num_weights or num_tensors

    def listed(p: Parameter) -> Parameter:
        return Parameter(lists[p.name], p.kind, annotation=Ints if p.annotation is int else Floats)

    kept = [p for p in attributes if not (is_preloaded and p.name in lists)]
    kept.sort(key=lambda p: order.index(p.name) if p.name in order else len(order))
    last = [*lists.values()] if is_preloaded else [p.name for p in inputs[len(names) :]]
    doc = f"A step for each of several weights. The arrays are {', '.join(names)} for each"
    body = _declared(
        many,
        doc + "".join(f", then {array}" for array in last) + ".",
        Parameter("data", Parameter.VAR_POSITIONAL, annotation=AnyType),
        *(listed(p) if p.name in lists else p for p in kept),
        Parameter(count, Parameter.KEYWORD_ONLY, default=1, annotation=int),
    )
    operator(name, outputs=outputs, dtypes=dtypes, ignored=ignored)(body)


def _define_all_many() -> None:
    inputs, attributes = _parameters(updates.lamb_update_phase1, updates.lamb_update_phase2)
    lamb = functools.update_wrapper(functools.partial(updates.lamb_update), updates.lamb_update)
    _declared(lamb, "Both phases of LAMB.", *inputs, *attributes)
    rates = {"lr": "lrs", "wd": "wds"}
    lamb_rates = {"lr": "learning_rates", "wd": "wds", "t": "step_count"}
    lamb_order = ["lr", "beta1", "beta2", "epsilon", "wd", "rescale_grad"]
    lamb_order += ["lower_bound", "upper_bound", "clip_gradient", "bias_correction"]
    forms: dict[str, Callable[[Step], Step]] = {"multi": lambda step: step, "multi_mp": _mixed}
    for prefix, form in forms.items():
        for step in (updates.sgd_update, updates.sgd_mom_update):
            name = f"{prefix}_{step.__name__}"
            _define_many(name, form(step), rates, order=[*rates], ignored=["momentum"])
            _define_many(
                f"preloaded_{name}", form(step), rates, is_preloaded=True, ignored=["momentum"]
            )
        _define_many(f"_{prefix}_adamw_update", form(updates.adamw_update), rates | {"eta": "etas"})
        _define_many(
            f"_{prefix}_lamb_update", form(lamb), lamb_rates, "num_tensors", order=lamb_order
        )


_define_all_many()


def _float32_output() -> dict[str, DType]:
    return {"output": FLOAT32}


def _require_count(data: Sequence[Tensor], num_arrays: int) -> None:
    if len(data) != num_arrays or not data:
        raise MXNetError(f"num_arrays is {num_arrays}, but there are {len(data)} arrays")


@operator("multi_sum_sq", count="num_arrays", dtypes=_float32_output)
def multi_sum_sq(*data: AnyType, num_arrays: int) -> Tensor:
    """The sum of squares of each array, in float32."""
    _require_count(data, num_arrays)
    return P.stack([updates.sum_of_squares(x).astype(FLOAT32) for x in data])


@operator("multi_all_finite", count="num_arrays", dtypes=_float32_output)
def multi_all_finite(*data: AnyType, num_arrays: int = 1, init_output: bool = True) -> Tensor:
    """1 if no array holds an infinity or a NaN, and otherwise 0."""
    _require_count(data, num_arrays)
    return P.reduce_min(P.stack([all_finite(x, init_output=init_output) for x in data]), 0)


@operator("reset_arrays", count="num_arrays", outputs=lambda: ())
def reset_arrays(*data: AnyType, num_arrays: int) -> Updated:
    """Fill each array with zeros."""
    _require_count(data, num_arrays)
    return Updated([], {variadic_name(at): P.full_like(x, 0) for at, x in enumerate(data)})
