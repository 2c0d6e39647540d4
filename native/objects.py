"""What those who make object files and those who link them agree on."""

SYMBOL = "symbind_function"  # the only one that an object file exports
CODE_OPTIONS = {"opt": 2, "reloc": "pic", "codemodel": "jitdefault", "jit": True}
