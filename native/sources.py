"""All of symbind's source that a function compiles in, as text.

The cache key hashes this text, and a compiler process sees no other. So the key misses nothing, and
an upgrade under a running process cannot put new code under an old key.
"""

import ast
import functools
import hashlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from symbind.base import MXNetError

Function = tuple[str, str, int]  # source, name, arity

# By "module" for a whole module, and by "module:name" for the statements that define one name.
Texts = dict[str, str]


class Request(NamedTuple):
    """What the function needs of symbind, the processor, and arguments of `jit.compile_object`."""

    texts: Texts
    target: dict[str, Any]
    source: str
    name: str
    arity: int
    key: str
    bitcode: bytes | None


_IMPORT = re.compile(
    r"^(?:from (symbind[\w.]*) import (\([^)]*\)|.*)|import (symbind[\w.]*))", re.M
)
_IMPORTED_NAME = re.compile(r"#.*|(\w+)(?:\s+as\s+\w+)?")

_libraries: Texts = {}


def add_library(package: str) -> None:
    """Read a package of native functions now, while it matches the Python that will call them.

    Functions get its modules whole, with the imports at their top level. Of any other module, they
    get only what defines the names that they import.
    """
    for path in Path(sys.modules[package].__path__[0]).glob("[!_.]*.py"):
        _libraries[f"{package}.{path.stem}"] = path.read_text(encoding="utf-8")


def needed_by(source: str) -> Texts:
    """What `source` imports of symbind, directly or not."""
    texts: Texts = {}
    pending = list(_imports(source))
    while pending:
        if (part := pending.pop()) not in texts:
            texts[part] = text = _text(part)
            pending += _imports(text)
    return texts


def compiled_with(source: str) -> Texts:
    """What `source` needs, and the compiler itself."""
    return needed_by("import symbind.native.jit") | needed_by(source)


def key_of(function: Function, toolchain: str) -> str:
    """40 hexadecimal digits that change with any text that goes into the function."""
    source, name, arity = function
    texts = [_digest(part, text) for part, text in sorted(compiled_with(source).items())]
    parts = [toolchain, *texts, source, name, str(arity)]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:40]


@functools.cache
def _digest(part: str, text: str) -> str:
    return hashlib.sha256(f"{part}\0{text}".encode()).hexdigest()


def are_on_disk(texts: Texts) -> bool:
    """Whether the files of these parts are as they were when this process read them."""
    modules = {part.partition(":")[0] for part in texts}
    try:
        return all(_read(module) == _text(module) for module in modules)
    except OSError:
        return False


def path_of(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise MXNetError(f"Cannot find the module {module}")
    return Path(spec.origin)


def _read(module: str) -> str:
    return path_of(module).read_text(encoding="utf-8")


@functools.lru_cache(maxsize=256)
def _imports(text: str) -> tuple[str, ...]:
    parts = []
    for module, names, whole in _IMPORT.findall(text):
        if whole:
            parts.append(whole)
        for name in filter(None, _IMPORTED_NAME.findall(names)):
            parts.append(_part(module, name))
    return tuple(dict.fromkeys(parts))


def _part(module: str, name: str) -> str:
    if module not in _libraries and (submodule := f"{module}.{name}") in _libraries:
        return submodule
    if module not in _libraries:
        importlib.import_module(module.rpartition(".")[0] or module)  # It may be a library.
    return module if module in _libraries else f"{module}:{name}"


@functools.cache
def _text(part: str) -> str:
    module, _, name = part.partition(":")
    if name:
        return _excerpt(_statements(module), name)
    return _libraries[module] if module in _libraries else _read(module)


@functools.cache
def _statements(module: str) -> list[tuple[set[str], ast.stmt]]:
    """A module's statements, each with the names that it defines. An import defines just one."""
    statements: list[ast.stmt] = []
    for statement in ast.parse(_text(module)).body:
        match statement:
            case ast.Import(names):
                statements += [ast.Import([alias]) for alias in names]
            case ast.ImportFrom(origin, names, level):
                statements += [ast.ImportFrom(origin, [alias], level) for alias in names]
            case _:
                statements.append(statement)
    return [(set(_defined(statement)), statement) for statement in statements]


def _excerpt(statements: list[tuple[set[str], ast.stmt]], name: str) -> str:
    names, kept = {name}, set[ast.stmt]()
    while new := {each for defined, each in statements if defined & names} - kept:
        kept |= new
        names.update(*map(_used, new))
    lines = [ast.unparse(each) for _, each in statements if each in kept]
    return "\n".join(["from __future__ import annotations", *lines])


def _defined(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds, or whose values it changes."""
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case ast.alias(name, alias):
            yield alias or name.partition(".")[0]
        case ast.Assign(targets):
            for target in targets:
                yield from _used(target)
        case ast.AnnAssign(target) | ast.AugAssign(target) | ast.Expr(ast.Call(target)):
            yield from _used(target)
        case ast.stmt() | ast.ExceptHandler():
            for child in ast.iter_child_nodes(node):
                yield from _defined(child)


def _used(node: ast.AST) -> Iterator[str]:
    """The names in it, apart from those in annotations."""
    if isinstance(node, ast.Name):
        yield node.id
    annotations = getattr(node, "annotation", None), getattr(node, "returns", None)
    for child in ast.iter_child_nodes(node):
        if child not in annotations:
            yield from _used(child)


add_library("symbind.native")
