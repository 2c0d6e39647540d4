"""Stand-ins for the parts of MXNet that symbind lacks.

Scripts often import more than they use. So these names can be imported, and even subclassed, and
it is the first real use that raises.
"""

from typing import Any, NoReturn

from symbind.base import MXNetError


class _Absent(type):
    """The type of a missing function, class or namespace. All its members are missing too."""

    _message: str

    def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise MXNetError(cls._message)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Absent(name, (), {"_message": cls._message})


def stand_in(module: str, name: str, why: str) -> type:
    message = f"{module}.{name} is not available: {why}. See docs/differences.md."
    return _Absent(name, (), {"_message": message})
