"""The standard ONNX backend: `prepare(model).run(inputs)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto
from onnx.backend import base

from symbind._served import ServedModel
from symbind._served.saved import MAX_PROGRAMS, SavedModel, serve
from symbind.base import MXNetError, as_list, did_you_mean
from symbind.base.errors import BadType
from symbind.compiler import Target
from symbind.engine import Engine
from symbind.formats import files
from symbind.formats.onnx import reader

__all__ = [
    "Backend",
    "PreparedModel",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

Source = files.Source | ModelProto
Names = tuple[Sequence[str], Sequence[str]]  # of the inputs, and of the outputs


class PreparedModel(base.BackendRep):
    """A model with one copy of its weights, which any number of threads may run at once."""

    def __init__(self, served: SavedModel | ServedModel, names: Names) -> None:
        self._served = served
        self._input_names, self._output_names = names

    @property
    def program_count(self) -> int:
        """How many programs are kept at present."""
        return self._served.plan_count

    def explain(self) -> str:
        """The shapes that each program serves, and the guard that caused it."""
        return self._served.explain()

    def run(self, inputs: Any, **kwargs: Any) -> "Outputs":
        """The outputs, by position or by name. `inputs` is a list, a dict, or the only input."""
        _refuse(kwargs, "run")
        if not isinstance(inputs, Mapping):
            names, listed = self._input_names, as_list(inputs)
            if len(listed) != len(names):
                raise MXNetError(f"Expected the inputs ({', '.join(names)}), but got {len(listed)}")
            inputs = dict(zip(names, listed, strict=True))
        outputs = Outputs(self._served.run(inputs))
        outputs.names = self._output_names
        return outputs


class Outputs(tuple[Any, ...]):
    """A tuple that can also be indexed by name."""

    names: Sequence[str] = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise KeyError(key)
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


def _refuse(options: Mapping[str, Any], function: str) -> None:
    """ONNX's test runner passes a case's tolerances on to the backend."""
    for name in options.keys() - {"atol", "rtol"}:
        known = ("outputs", "float16", "max_programs", "target", "engine")
        hint = did_you_mean(name, known if function == "prepare" else ())
        raise BadType(f"{function} has no option {name!r}.{hint}")


class Backend(base.Backend):
    """A model may be a `ModelProto`, a path, a stream or bytes."""

    @classmethod
    def prepare(
        cls,
        model: Source,
        device: str = "CPU",
        *,
        outputs: Sequence[str] | None = None,
        float16: bool = False,
        max_programs: int = MAX_PROGRAMS,
        target: Target | str | None = None,
        engine: Engine | str | None = None,
        **kwargs: Any,
    ) -> PreparedModel:
        """Read a model. `outputs` and `float16` are those of `import_model`."""
        _refuse(kwargs, "prepare")
        if not cls.supports_device(device):
            raise MXNetError(f"The device must be CPU, not {device!r}")
        if max_programs < 1:
            raise MXNetError(f"max_programs must be at least 1, not {max_programs}")
        wanted = outputs if outputs is None or isinstance(outputs, str) else list(outputs)

        def read() -> tuple[reader.Model, Names]:
            found = reader.read(model, wanted, float16)
            return found, ([x.name for x in found.inputs], found.output_names)

        if target is None and engine is None and max_programs == MAX_PROGRAMS:
            return PreparedModel(*serve(model, ("backend", wanted, bool(float16)), read))
        found, names = read()
        return PreparedModel(ServedModel(found, target, engine, max_programs), names)

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            reader.read(model)
        except MXNetError:
            return False
        return cls.supports_device(device)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, of the newest opset unless `opset_version` is given."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=False))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        helper = onnx.helper
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, results),
            opset_imports=[helper.make_opsetid("", opset)],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return isinstance(device, str) and device.partition(":")[0].upper() == "CPU"


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
