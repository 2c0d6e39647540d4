"""Writes operators.md from the operator registry: `python docs/generate_operators.py`."""

import inspect
import itertools
import sys
from pathlib import Path

from symbind.ops import registry
from symbind.ops.attributes import REQUIRED, Attribute, to_text
from symbind.ops.declaration import Operator

PAGE = Path(__file__).with_name("operators.md")

_INTRODUCTION = """\
# Operators

<!-- Written by docs/generate_operators.py. Edit the operators, then run it. -->

These are the {count} MXNet operators that symbind runs, under the names that model files use.
Each is a function of both `mx.sym` and `mx.nd`, and a prefix selects its namespace:
`_contrib_box_nms` is `mx.sym.contrib.box_nms`, and likewise for `_linalg_`, `_random_` and
`_image_`. Other names that start with an underscore are in `_internal`.

An input in brackets is optional, and `*` stands for any number of inputs. An attribute without a
default is required. Hints that have no effect here, such as `workspace` and `cudnn_tune`, are
accepted and not listed; nor are the `_sparse_` aliases. `help(mx.sym.Convolution)` shows the
types of the attributes and their choices.
"""

_TABLE_HEAD = "| Names | Inputs | Attributes | Result |\n" + "| --- " * 4 + "|"


def _module_of(operator: Operator) -> str:
    return operator.body.__module__


def summary(doc: str) -> str:
    return " ".join(doc.split("\n\n")[0].split())


def _attribute(attribute: Attribute) -> str:
    if attribute.default is REQUIRED:
        return attribute.name
    return f"{attribute.name}={to_text(attribute.default)}"


def _row(operator: Operator) -> str:
    inputs = [f"[{name}]" if name in operator.optional else name for name in operator.inputs]
    lists = (
        [operator.name, *(alias for alias in operator.aliases if not alias.startswith("_sparse_"))],
        inputs + ([f"*{operator.variadic}"] if operator.variadic else []),
        [_attribute(a) for a in operator.attributes.values() if a.name != operator.count],
    )
    cells = [", ".join(f"`{item}`" for item in items) for items in lists]
    result = summary(operator.doc).replace("|", "\\|")
    return f"| {' | '.join([*cells, result])} |"


def _section(module: str, operators: list[Operator]) -> str:
    title = module.rpartition(".")[2].replace("_", " ").capitalize()
    about = summary(inspect.getdoc(sys.modules[module]) or "")
    rows = map(_row, sorted(operators, key=lambda operator: operator.name.lstrip("_").lower()))
    return "\n".join([f"## {title}\n", f"{about}\n", _TABLE_HEAD, *rows, ""])


def page() -> str:
    """A section for each module of MXNet's operators."""
    ours = (op for op in registry.operators() if _module_of(op).startswith("symbind.ops.mxnet."))
    operators = sorted(ours, key=_module_of)
    groups = itertools.groupby(operators, _module_of)
    sections = [_section(module, list(group)) for module, group in groups]
    return "\n".join([_INTRODUCTION.format(count=len(operators)), *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
