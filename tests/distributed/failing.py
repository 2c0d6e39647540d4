"""A job whose rank 1 fails in the way that is asked for, while rank 0 saves checkpoints."""

import os
import signal
import sys

import symbind as mx
from tests.distributed import trainings


def main(prefix, failure):
    is_doomed = (os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]) == "1"

    def fail_if(moment):
        when, _, how = failure.partition(":")
        if is_doomed and moment == when:
            if how == "raises":
                raise ValueError("the disk is full")
            if how == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            sys.exit(0)

    def save(epoch, *checkpoint):
        if store.rank == 0:
            mx.model.save_checkpoint(prefix, 0, *checkpoint)

    fail_if("start")
    store = mx.kv.create("dist_sync")
    trainings.WIDTH += is_doomed and failure == "shapes"
    module, data = trainings.bound(trainings.network(), store.rank, store.num_workers)
    module.fit(
        data,
        kvstore=store,
        batch_end_callback=lambda progress: fail_if(f"step {progress.epoch}.{progress.nbatch}"),
        epoch_end_callback=save,
        num_epoch=10**6,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
