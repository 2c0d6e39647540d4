"""Writes api.md from each public module's `__all__`: `python -m docs.generate_api`."""

import importlib
import inspect
import typing
from collections import defaultdict
from pathlib import Path

from docs.generate_operators import summary
from symbind.ops import registry

PAGE = Path(__file__).with_name("api.md")

MODULES = (
    *("symbol", "ndarray", "ndarray.sparse", "context", "executor", "random", "name", "attribute"),
    *("module", "model", "optimizer", "lr_scheduler", "misc", "initializer", "metric", "callback"),
    *("monitor", "io", "recordio", "image", "rnn", "operator", "kvstore", "horovod"),
    *("autograd", "gluon", "gluon.nn", "gluon.rnn", "gluon.loss", "gluon.utils", "gluon.data"),
    *("gluon.data.vision", "gluon.data.vision.transforms", "gluon.model_zoo.vision"),
    *("gluon.contrib.nn", "gluon.contrib.cnn", "gluon.contrib.rnn", "gluon.contrib.data"),
    *("onnx", "visualization", "profiler", "test_utils", "engine", "c_api", "ops", "compiler"),
    *("onnxruntime", "util", "log", "registry", "runtime"),
)

_INTRODUCTION = """\
# API reference

<!-- Written by docs/generate_api.py. Edit the docstrings, then run it. -->

These names, the [operators](operators.md) and what the other pages describe are symbind's public
interface, which later releases keep. Anything else is internal. `help()` gives each one's details.
"""


def _is_operator(name: str) -> bool:
    return any(registry.find(prefix + name) for prefix in ("", "_", "_sparse_"))


def _description(value: object) -> str:
    if typing.get_origin(value):  # An alias has only the docstring of Python's own type.
        return "A type for the signature of [your own operator](extending.md#an-operator)."
    return summary(inspect.getdoc(value) or "").replace("|", "\\|")


def _section(name: str) -> str:
    module = importlib.import_module(name)
    has_operators = name in ("symbind.symbol", "symbind.ndarray", "symbind.ndarray.sparse")
    alike = defaultdict(list)
    for member in sorted(module.__all__):
        value = getattr(module, member)
        if callable(value) and not (has_operators and _is_operator(member)):
            alike[_description(value)].append(f"`{member}`")
    rows = [f"| {', '.join(members)} | {description} |" for description, members in alike.items()]
    head = [f"## `{name}`\n", f"{summary(module.__doc__)}\n", "| Name | Is |", "| --- | --- |"]
    return "\n".join([*head, *rows, ""])


def page() -> str:
    names = ["symbind", *(f"symbind.{module}" for module in MODULES)]
    return "\n".join([_INTRODUCTION, *map(_section, names)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
