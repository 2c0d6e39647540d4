"""Starts real MPI jobs on this machine."""

import os
import shutil
import subprocess
import sysconfig
from sys import executable

from tests.processes import PATIENCE_SECONDS, ROOT


def run_job(ranks, module, *arguments, **environment):
    """Run a module of this folder on each rank. A job that hangs is ended, and raises."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    mpiexec = shutil.which("mpiexec", path=folders)
    assert mpiexec, "These tests need an mpiexec: pip install mpich"
    command = [mpiexec, "-n", str(ranks), executable, "-m", f"tests.distributed.{module}"]
    environment = os.environ | {"SYMBIND_TARGET": "ref", "OPENBLAS_NUM_THREADS": "1"} | environment
    environment.pop("SYMBIND_NUM_THREADS", None)
    with subprocess.Popen(
        [*command, *map(str, arguments)],
        cwd=ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=PATIENCE_SECONDS)
        finally:
            job.terminate()  # Unlike a kill, this reaches the ranks.
    return job.returncode, output
