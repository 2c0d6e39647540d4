"""Key-value stores, which add up arrays over contexts and workers. Also known as `mx.kv`."""

import pkgutil
from typing import cast

from symbind.base import MXNetError
from symbind.kvstore.base import KVStoreBase
from symbind.kvstore.store import KVStore

__all__ = ["KVStore", "KVStoreBase", "create"]

# The class for each kind of store, as "module:name", so that it is imported only when asked for.
_KINDS = dict.fromkeys(
    (
        "local",
        "device",
        "local_update_cpu",
        "local_allreduce_cpu",
        "local_allreduce_device",
        "nccl",
    ),
    "symbind.kvstore.store:KVStore",
)
_KINDS |= dict.fromkeys(
    ("dist_sync", "dist_device_sync", "dist_sync_device", "dist"),
    "symbind.kvstore.distributed:DistributedKVStore",
)
_KINDS["horovod"] = "symbind.kvstore.distributed:HorovodKVStore"


def create(name: str = "local") -> KVStore:
    """A new, empty store.

    "local" and "device" serve the contexts of this process; "dist_sync" and "horovod" also span
    the ranks that mpiexec has started. Any class that `KVStoreBase.register` has met serves too.
    """
    if isinstance(name, str) and name.lower() in KVStoreBase.kv_registry:
        return cast(KVStore, KVStoreBase.kv_registry[name.lower()]())
    if isinstance(name, str) and name.lower().startswith("dist") and "async" in name.lower():
        raise MXNetError(f"symbind has no parameter servers, which {name!r} needs: use 'dist_sync'")
    if not isinstance(name, str) or name.lower() not in _KINDS:
        raise MXNetError(f"There is no kvstore called {name!r}. Known: {', '.join(_KINDS)}.")
    store: KVStore = pkgutil.resolve_name(_KINDS[name.lower()])(name.lower())
    return store
