"""Every name that exists only because MXNet's programs import it, and what it stands for.

Names are relative to `symbind`. One that ends in `*` covers all other public members of a module.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Module:
    """Another name for a module, and for all below it."""

    original: str
    starred: bool = False  # whether `import *` gives it


@dataclass(frozen=True)
class Namespace:
    """A module that holds only what this table puts in it."""

    doc: str


@dataclass(frozen=True)
class AbsentModule:
    """A module of stand-ins, as is any module below it."""

    why: str


@dataclass(frozen=True)
class Member:
    """A member of another module, where it may have another name."""

    module: str
    name: str | None = None
    starred: bool = False


@dataclass(frozen=True)
class Absent:
    """A stand-in, which raises on its first real use."""

    why: str


Entry = Module | Namespace | AbsentModule | Member | Absent

_NO_CONTRIB = AbsentModule("of mx.contrib, symbind has the operators and ONNX")
_NO_NUMPY = AbsentModule("symbind has no NumPy-style interface; use mx.nd")
_TYPE = Member("_compat.base", starred=True)
_FORKS = Member("_compat.forks")

TABLE: dict[str, Entry] = {
    "autograd.NDArray": Member("ndarray", starred=True),
    "autograd.Symbol": Member("symbol", starred=True),
    "autograd._RecordingStateScope": Member("runtime.eager.tape", "Scope"),
    "base.NotImplementedForSymbol": Member("base.errors"),
    "base._as_list": Member("base", "as_list"),
    "base.integer_types": _TYPE,
    "base.mx_real_t": _TYPE,
    "base.numeric_types": _TYPE,
    "base.py_str": _TYPE,
    "base.string_types": _TYPE,
    "contrib": Namespace("Where MXNet kept its newer parts."),
    "contrib.amp": _NO_CONTRIB,
    "contrib.autograd": _NO_CONTRIB,
    "contrib.io": _NO_CONTRIB,
    "contrib.nd": Module("ndarray.contrib", starred=True),
    "contrib.ndarray": Module("ndarray.contrib", starred=True),
    "contrib.onnx": Namespace("`mx.onnx` under its older name. Only using it needs the extra."),
    "contrib.onnx.*": Member("onnx"),
    "contrib.quantization": _NO_CONTRIB,
    "contrib.sym": Module("symbol.contrib", starred=True),
    "contrib.symbol": Module("symbol.contrib", starred=True),
    "contrib.tensorboard": _NO_CONTRIB,
    "contrib.tensorrt": _NO_CONTRIB,
    "contrib.text": _NO_CONTRIB,
    "error": Namespace("The errors of MXNet's backend."),
    "error.MXNetError": Member("base", starred=True),
    "executor_manager": Namespace("Where data loaders look for the split of a batch."),
    "executor_manager._split_input_slice": Member(
        "module.executor_group", "split_batch", starred=True
    ),
    "gluon.block._flatten": Member("gluon.block.nesting", "flatten"),
    "gluon.block._regroup": Member("gluon.block.nesting", "regroup"),
    "gluon.contrib.cnn.conv_layers": Module("gluon.contrib.cnn"),
    "gluon.contrib.data.sampler": Module("gluon.contrib.data"),
    "gluon.contrib.data.text": AbsentModule("symbind has no data sets of text"),
    "gluon.contrib.estimator": AbsentModule("write the loop with a Trainer"),
    "gluon.contrib.nn.basic_layers": Module("gluon.contrib.nn"),
    "gluon.contrib.rnn.conv_rnn_cell": Module("gluon.contrib.rnn"),
    "gluon.contrib.rnn.rnn_cell": Module("gluon.contrib.rnn"),
    "gluon.data.dataloader._MultiWorkerIter": Member("_compat.loaders"),
    "gluon.nn.basic_layers.*": Member("gluon.nn"),
    "gluon.rnn.rnn_cell._format_sequence": Member("gluon.rnn.sequences", "format_sequence"),
    "gluon.rnn.rnn_cell._get_begin_state": Member("gluon.rnn.base", "first_states"),
    "horovod.DistributedTrainer": Member("gluon.trainer", starred=True),
    "image._get_interp_method": Member("_compat.images"),
    "image.det": Module("image"),
    "image.detection": Module("image"),
    "image.image": Module("image"),
    "io.ImageRecordIter_v1": Member("io", "ImageRecordIter"),
    "io.ImageRecordUInt8Iter_v1": Member("io", "ImageRecordUInt8Iter"),
    "io.io": Module("io"),
    "kvstore.kvstore": Module("kvstore"),
    "metric.ndarray": Module("ndarray"),
    "misc": Module("_compat.misc"),
    "model._create_kvstore": _FORKS,
    "model._initialize_kvstore": _FORKS,
    "model._update_params": _FORKS,
    "model._update_params_on_kvstore": _FORKS,
    "module.base_module._as_list": Member("base", "as_list"),
    "module.base_module._check_input_names": _FORKS,
    "module.base_module._parse_data_desc": _FORKS,
    "module.executor_group.DataParallelExecutorGroup": Absent("use a Module"),
    "ndarray._STORAGE_TYPE_STR_TO_ID": Member("_compat.base"),
    "ndarray.ndarray": Module("ndarray"),
    "ndarray.utils": Module("ndarray"),
    "np": _NO_NUMPY,
    "npx": _NO_NUMPY,
    "npx.is_np_array": Member("util"),
    "npx.is_np_shape": Member("util"),
    "numpy": Module("np"),
    "numpy_extension": Module("npx"),
    "operator.NDArrayOp": Absent("write a CustomOp"),
    "operator.NumpyOp": Absent("write a CustomOp"),
    "operator.PythonOp": Absent("write a CustomOp"),
    "optimizer.optimizer.*": Member("optimizer"),
    "rnn.rnn_cell": Module("_compat.rnn_cell", starred=True),
    "test_utils.*": Absent("symbind has only the common helpers"),
}
