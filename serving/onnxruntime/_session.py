"""ONNX Runtime's session, as a front on our own."""

import copy
import functools
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from symbind._served import ServedModel
from symbind._served.saved import SavedModel, serve
from symbind.base import MXNetError, did_you_mean
from symbind.base.errors import BadValue
from symbind.formats.onnx.inputs import Dimension
from symbind.graph.types import Array
from symbind.onnxruntime._binding import IOBinding
from symbind.onnxruntime._options import (
    Providers,
    RunOptions,
    SessionOptions,
    account_for,
    account_for_providers,
    warn,
)
from symbind.onnxruntime._process import CPU_PROVIDER
from symbind.onnxruntime._values import OrtValue
from symbind.onnxruntime.capi import onnxruntime_pybind11_state as errors

Source = str | os.PathLike[str] | bytes
ProviderOptions = Sequence[Mapping[str, Any]]
Feed = Mapping[str, Any]


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An extent is a number, a name, or None."""

    name: str
    type: str
    shape: list[Dimension]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says of its origin."""

    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


class InferenceSession:
    """A model from a path or from bytes, which any number of threads may run at once."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        self._options = options = SessionOptions() if sess_options is None else sess_options
        if not isinstance(options, SessionOptions):
            raise TypeError(f"sess_options must be SessionOptions, not {type(options).__name__}")
        account_for(options)
        account_for_providers(providers, provider_options)
        for name in kwargs.keys() - {"enable_fallback"}:
            warn(f"The argument {name!r} has no effect in symbind")
        self._served, about = _served(path_or_bytes, options)
        self._inputs, self._outputs, self._defaults, self._metadata = about
        is_path = not isinstance(path_or_bytes, bytes)
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # Libraries read it.
        self._positions = {name: at for at, (name, *_) in enumerate(self._outputs)}
        self._profile = ""
        if options.enable_profiling:
            from symbind import profiler

            self._profile = options.profile_file_prefix + time.strftime("_%Y-%m-%d_%H-%M-%S.json")
            profiler.set_state("run")

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The outputs with these names, or all. The caller owns them."""
        if run_options is not None:
            _heed(run_options)
        try:
            results = self._served.run(input_feed)
        except BadValue as error:
            raise errors.InvalidArgument(str(error)) from None
        except MXNetError as error:
            raise errors.Fail(str(error)) from error.__cause__
        if run_options is not None:
            _heed(run_options)
        if not output_names:
            return results
        try:
            return [results[self._positions[name]] for name in output_names]
        except KeyError as error:
            hint = did_you_mean(str(*error.args), self._positions)
            raise errors.InvalidArgument(f"The model has no output {error}.{hint}") from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in another thread, which calls `callback(outputs, user_data, error or "")`."""
        feed = copy.deepcopy(dict(input_feed))

        def work() -> None:
            try:
                results, failure = self.run(output_names, feed, run_options), ""
            except MXNetError as error:
                results, failure = [], str(error)
            callback(results, user_data, failure)

        threading.Thread(target=work, name="run_async").start()

    def explain(self) -> str:
        """symbind's own: the shapes that each program serves, and the guard that caused it."""
        return self._served.explain()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(functools.partial(self.run, run_options=run_options))

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _node_args(self._defaults)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*copy.deepcopy(self._metadata))

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        account_for_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """With one provider, a run has none to fall back to."""

    enable_fallback = disable_fallback

    def end_profiling(self) -> str:
        """Stop the process's profiler, and return the name of its trace; "" if it is not on."""
        path, self._profile = self._profile, ""
        if path:
            from symbind import profiler

            profiler.set_config(filename=path)
            profiler.dump()
        return path


def _heed(options: RunOptions) -> None:
    if options.terminate:
        raise errors.Fail("The run was ended, as its options have `terminate` set")


def _node_args(declarations: Sequence[tuple[str, str, Sequence[Dimension]]]) -> list[NodeArg]:
    return [NodeArg(name, type_, list(shape)) for name, type_, shape in declarations]


def _served(source: Source, options: SessionOptions) -> tuple[SavedModel | ServedModel, Any]:
    options = copy.copy(options)
    extents = dict(options._extents_by_name), dict(options._extents_by_denotation)
    options._extents_by_name, options._extents_by_denotation = extents

    def read() -> tuple[Any, Any]:
        from symbind.onnxruntime._loading import load  # A warm start does without onnx.

        return load(source, options)

    is_as_filed = not (options._initializers or options.optimized_model_filepath)
    settings = "onnxruntime", extents
    return serve(source if is_as_filed else None, settings, read, options.intra_op_num_threads)
