"""Records MXNet's results. It needs a Python that has MXNet 1.9.1 and Pillow:

    export MXNET_SUBGRAPH_BACKEND=NONE MXNET_ENGINE_TYPE=NaiveEngine
    python -m tests.training.programs

On its other engines, MXNet's `get_params` races with the update of running statistics.
"""

import tempfile
from pathlib import Path

import mxnet
import numpy as np

from tests.training.programs import PROGRAMS, RECORDED
from tests.training.programs.mended import mend

mend(mxnet)
recorded = {}
for name, run in PROGRAMS.items():
    with tempfile.TemporaryDirectory() as folder:
        recorded |= {f"{name}:{key}": x for key, x in run(mxnet, Path(folder)).items()}
np.savez_compressed(RECORDED, **recorded)
