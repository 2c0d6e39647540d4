"""Carries the order of shuffled training data across a checkpoint."""

from typing import Any

import numpy as np

from symbind.io import MXDataIter, NDArrayIter
from symbind.io.samples import reset_after_training

_Resumable = NDArrayIter | MXDataIter


class DataOrder:
    """Where an iterator over arrays or files stood when an epoch ended. Others are the script's.

    `latest` goes into a checkpoint, and comes back from one as `loaded`.
    """

    def __init__(self) -> None:
        self.latest: dict[str, Any] | None = None
        self.loaded: dict[str, Any] | None = None

    def note(self, next_epoch: int, train_data: object, is_reset: bool) -> None:
        self.latest = None
        if isinstance(train_data, _Resumable) and (position := train_data._position()):
            numpy_state = np.random.get_state(legacy=False) if train_data.shuffle else None
            moment = {"next_epoch": next_epoch, "is_reset": is_reset}
            self.latest = {**moment, "position": position, "numpy_state": numpy_state}

    def resume(self, epoch: int, train_data: object, eval_data: Any) -> None:
        """Go on from a loaded checkpoint, if it was made just before `epoch` on data like this."""
        noted, self.loaded = self.loaded, None
        if noted is None or noted["next_epoch"] != epoch or not isinstance(train_data, _Resumable):
            return
        if not train_data._seek(noted["position"]):
            return
        if noted["numpy_state"] is not None:
            np.random.set_state(noted["numpy_state"])
        if not noted["is_reset"]:
            if eval_data is not None:
                eval_data.reset()  # Validation came first, and may have shuffled too.
            reset_after_training(train_data)
