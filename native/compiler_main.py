"""The program of a compiler process: requests come on its input, and object files go to its output.

It imports nothing from symbind's files. Its own text comes from its parent, as do all modules.
"""

import functools
import gc
import importlib
import os
import pickle
import sys
import threading
import traceback
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, BinaryIO

READY = b"symbind's compiler is ready\n"

_IDLE_SECONDS = 60
_STACK_BYTES = 64 << 20  # LLVM recurses.


class _Importer:
    """Makes symbind's modules of the texts that have been sent. See `sources.Texts`."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name.partition(".")[0] != "symbind":
            return None
        if not any(f"{part}.".replace(":", ".").startswith(f"{name}.") for part in self.texts):
            raise ImportError(f"A kernel may import {name} only at the top of a module")
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True)

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(self._excerpted, module)
        self._run(module.__name__, vars(module))

    def _excerpted(self, module: ModuleType, name: str) -> Any:
        scope = {"__name__": module.__name__}
        self._run(f"{module.__name__}:{name}", scope)
        if name not in scope or name == "__name__":
            raise AttributeError(name)
        return vars(module).setdefault(name, scope[name])

    def _run(self, part: str, scope: dict[str, Any]) -> None:
        exec(compile(self.texts.get(part, ""), f"<{part}>", "exec"), scope)


def import_numba() -> None:
    """This process is ours alone, so it can spare numba the work that no kernel needs."""
    modules: dict[str, Any] = sys.modules
    modules["scipy"] = None
    from numba.core import codegen, entrypoints, registry

    entrypoints.init_all = lambda: None  # other packages' extensions
    # numba's own machine code, which would never run.
    codegen.JITCPUCodegen.set_env = lambda *_: None
    codegen.JITCodeLibrary._finalize_specific = lambda _: None
    codegen.JITCodeLibrary.get_pointer_to_function = lambda library, _: (
        library._ensure_finalized() or 0
    )
    registry.cpu_target.target_context.refresh()  # now, while the parent may still be planning


def _serve(requests: BinaryIO, replies: BinaryIO) -> None:
    gc.set_threshold(200_000)
    for name in [name for name in sys.modules if name.partition(".")[0] == "symbind"]:
        del sys.modules[name]  # A site's customisation has imported it.
    sys.meta_path.insert(0, importer := _Importer())
    import_numba()
    gc.freeze()
    replies.write(READY)
    while True:
        replies.flush()
        (idle := threading.Timer(_IDLE_SECONDS, os._exit, [0])).start()
        texts, target, *arguments = pickle.load(requests)
        idle.cancel()
        importer.texts |= texts
        try:
            jit = importlib.import_module("symbind.native.jit")
            reply = jit.compile_object(jit.target_machine(target), *arguments)
        except Exception as error:
            reply = "".join(traceback.format_exception_only(error)).strip()
        message = pickle.dumps(reply)
        replies.write(len(message).to_bytes(8) + message)


if __name__ == "__main__":
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever prints stays out of the replies.
    threading.excepthook = lambda _: os._exit(1)  # as when the parent has gone
    threading.stack_size(_STACK_BYTES)
    (server := threading.Thread(target=_serve, args=(sys.stdin.buffer, output))).start()
    server.join()
