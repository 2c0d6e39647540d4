"""The native scheduler. Only `layout` is imported when its machine code is already cached."""

from symbind import native

native.add_library(__name__)
