"""An exported model, called like a function."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from symbind import ndarray, symbol
from symbind.base import MXNetError
from symbind.base.errors import listed
from symbind.compiler.inference import infer_dtypes
from symbind.context import Context
from symbind.formats.files import PathName, Source
from symbind.formats.params import variable_name
from symbind.graph import DType, rebuild
from symbind.module.checkpoints import save_checkpoint
from symbind.ndarray import NDArray
from symbind.predictor import Predictor
from symbind.runtime.context import usable
from symbind.symbol import Symbol
from symbind.symbol.inference import require_variables


class SymbolBlock:
    """Runs `outputs` for inference on arrays for the variables `inputs`, from any thread.

    `params` is another block's `collect_params()`, whose weights are then shared.
    """

    def __init__(
        self,
        outputs: Symbol | Sequence[Symbol],
        inputs: Symbol | Sequence[Symbol],
        params: Mapping[str, Weight] | None = None,
    ) -> None:
        self._symbol = symbol.Group(outputs)
        self._input_names = symbol.Group(inputs).list_outputs()
        require_variables(self._input_names, self._symbol.list_inputs())
        self._weight_names = [n for n in self._symbol.list_inputs() if n not in self._input_names]
        shared = params or {}
        self._use({n: shared[n].data() for n in self._weight_names if n in shared}, None)

    @classmethod
    def imports(
        cls,
        symbol_file: Source,
        input_names: str | Sequence[str],
        param_file: Source | None = None,
        ctx: Context | Sequence[Context] | None = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> Self:
        """The model in the files that Gluon's `export` or a checkpoint wrote."""
        names = [input_names] if isinstance(input_names, str) else input_names
        block = cls(symbol.load(symbol_file), [symbol.var(name) for name in names])
        if param_file is not None:
            block.load_parameters(param_file, ctx, allow_missing, ignore_extra)
        return block

    def load_parameters(
        self,
        filename: Source,
        ctx: Context | Sequence[Context] | None = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Take the weights in a `.params` file, in the element types that it has."""
        if not isinstance(stored := ndarray.load(filename) or {}, dict):
            raise MXNetError("The arrays in this file have no names")
        loaded = {variable_name(key): x for key, x in stored.items()}
        names = self._weight_names
        missing = [name for name in names if name not in loaded and not name.endswith("label")]
        if missing and not allow_missing:
            raise MXNetError(f"The file lacks {listed(missing)}, which are not inputs either")
        if (extra := sorted(loaded.keys() - set(names))) and not ignore_extra:
            raise MXNetError(f"The model has no use for {listed(extra)}; see ignore_extra")
        weights = self._weights | {name: loaded[name] for name in names if name in loaded}
        self._use(weights, ctx)

    def _use(self, weights: dict[str, NDArray], ctx: Context | Sequence[Context] | None) -> None:
        self._weights = weights
        self._ctx = usable(ctx[0] if isinstance(ctx, Sequence) else ctx)
        self._predictors: dict[tuple[tuple[str, DType], ...], Predictor] = {}

    def _predictor_for(self, inputs: Mapping[str, Any]) -> Predictor:
        dtypes = {name: x.handle.type.dtype for name, x in inputs.items() if isinstance(x, NDArray)}
        if (key := tuple(dtypes.items())) not in self._predictors:
            self._predictors[key] = Predictor(self._typed(dtypes), self._weights, ctx=self._ctx)
        return self._predictors[key]

    def _typed(self, dtypes: Mapping[str, DType]) -> Symbol:
        """The model for inputs of these types, as in Gluon. If the weights disagree, theirs win."""
        inputs = {name: symbol.var(name, dtype=dtype).ports[0] for name, dtype in dtypes.items()}
        outputs = rebuild(self._symbol.ports, lambda variable: inputs.get(variable.name))
        inferred = infer_dtypes(outputs, {}, complete=True)
        wanted = {port.layer.name: x for port, x in inferred.items() if port.layer.is_variable}
        agrees = all(wanted[name] == weight.dtype for name, weight in self._weights.items())
        return Symbol(outputs) if agrees else self._symbol

    def forward(self, *inputs: Any) -> Any:
        """The output, or a list of them. Given symbols, it gives the model applied to those."""
        if len(inputs) != len(self._input_names):
            raise MXNetError(f"The model takes {self._input_names}, but got {len(inputs)} inputs")
        named = dict(zip(self._input_names, inputs, strict=True))
        if isinstance(inputs[0], Symbol):
            outputs: list[Any] = list(self._symbol(**named))
        else:
            ctx = inputs[0].context if isinstance(inputs[0], NDArray) else None
            results = self._predictor_for(named).predict(**named)
            outputs = [ndarray.array(y, ctx, y.dtype) for y in results]
        return outputs[0] if len(outputs) == 1 else outputs

    def __call__(self, *inputs: Any) -> Any:
        return self.forward(*inputs)

    def hybridize(self, active: bool = True, **options: object) -> None:
        """Nothing is left to do: the model is always compiled."""

    def export(self, path: PathName, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Write the model as a checkpoint with the prefix `path`."""
        states = set(self._symbol.list_auxiliary_states())
        args = {name: x for name, x in self._weights.items() if name not in states}
        auxs = {name: x for name, x in self._weights.items() if name in states}
        save_checkpoint(path, epoch, self._symbol, args, auxs, remove_amp_cast)

    def collect_params(self, select: str | None = None) -> Weights:
        """The weights whose names match a regular expression, by default all."""
        chosen = (name for name in self._weights if re.match(select or "", name))
        return Weights(self, {name: Weight(name, self._weights[name]) for name in chosen})


class Weight(NamedTuple):
    """What is left of Gluon's `Parameter` in a model that only predicts."""

    name: str
    array: NDArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def data(self, ctx: Context | None = None) -> NDArray:
        return self.array

    def set_data(self, data: NDArray) -> None:
        self.array[:] = data


class Weights(dict[str, Weight]):
    """What is left of Gluon's `ParameterDict`."""

    def __init__(self, block: SymbolBlock, weights: dict[str, Weight]) -> None:
        super().__init__(weights)
        self.load = block.load_parameters
        self._block = block

    def reset_ctx(self, ctx: Context | Sequence[Context]) -> None:
        """Run the model on another context."""
        self._block._use(self._block._weights, ctx)
