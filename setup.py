"""Adds the bitcode of the commonest kernels to a wheel. All else is in pyproject.toml."""

import subprocess
import sys

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithBitcode(build_py):
    def run(self) -> None:
        super().run()
        command = [sys.executable, "-B", "-m", "symbind.runtime.prebuild"]
        if not self.editable_mode and subprocess.run(command, cwd=self.build_lib).returncode:
            self.warn("the package will compile all of its kernels on first use")


setup(cmdclass={"build_py": BuildWithBitcode})
