"""What the cache key covers, and files that change under a running process."""

import ctypes
import importlib
import linecache
import sys
import textwrap
import uuid

import numpy as np
import pytest

import symbind as mx
from symbind import native
from symbind.compiler.cpu import calls
from symbind.native import sources

FILES = {
    "kernels/__init__.py": "from symbind import native\nnative.add_library(__name__)",
    "kernels/first.py": "from {package}.kernels.second import FACTOR",
    "kernels/second.py": "from {package}.facts import (\n    factor,  # why\n)\nFACTOR = factor()",
    "kernels/unused.py": "",
    "facts/__init__.py": "from {package}.facts.numbers import factor, other",
    "facts/numbers.py": """
        import math, json
        TABLE = dict()
        TABLE["factor"] = 9
        class Unused: ...
        def other(): return json.loads("1")
        def factor() -> Unused: return math.isqrt(TABLE["factor"])
    """,
    "__init__.py": "",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A new package inside symbind: its name, and its folder."""
    name = f"package_{uuid.uuid4().hex}"
    for path, text in FILES.items():
        (file := tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).format(package=f"symbind.{name}"))
    monkeypatch.setattr(mx, "__path__", [*mx.__path__, str(tmp_path)])
    yield f"symbind.{name}", tmp_path / name
    for module in [module for module in sys.modules if name in module]:
        del sys.modules[module]
    vars(mx).pop(name, None)


def test_a_function_covers_what_it_imports_indirectly_and_no_more(package):
    text = "\n".join(sources.needed_by(f"from {package[0]}.kernels.first import FACTOR").values())
    assert "TABLE['factor'] = 9" in text and "import math" in text
    assert not any(word in text for word in ("json", "other", "class Unused"))


def test_an_upgrade_does_not_reach_the_kernels_of_a_running_process(package):
    name, folder = package
    source = f"from {name}.kernels.first import FACTOR\ndef f():\n    return FACTOR"
    texts = sources.needed_by(source)
    assert sources.are_on_disk(texts)
    (folder / "kernels/first.py").write_text("FACTOR = 4")
    (folder / "facts/numbers.py").unlink()
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(native.load(source, "f", 0))() == 3
    assert not sources.are_on_disk(texts)


@pytest.mark.parametrize("upgraded", [None, "math.floor(x[0]) + 2", "("])
def test_a_routine_compiles_as_it_was_imported(package, upgraded):
    name, folder = package
    text = "import math\ndef bump(x):\n    x[0] = {}\n"
    (folder / "routines.py").write_text(text.format("math.floor(x[0]) + 1"))
    routine = importlib.import_module(f"{name}.routines").bump
    if upgraded:
        (folder / "routines.py").write_text(text.format(upgraded))
    linecache.clearcache()
    source = calls._HEADER + calls._source_of(routine)
    assert ("def bump" in source) == (upgraded is None)
    entry = "\ndef f(at):\n    bump(pointer(at, numpy.float64))\n    return 0"
    x = np.array([4.5])
    ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(native.load(source + entry, "f", 1))(
        x.ctypes.data
    )
    assert x[0] == 5
