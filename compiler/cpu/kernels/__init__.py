"""The native side of the `cpu` target. Only `records` is imported while the cache is warm."""

from symbind import native

native.add_library(__name__)
