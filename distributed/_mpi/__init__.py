"""Collectives over MPI, for `mx.kv` and `symbind.horovod`. Only `world.join` imports mpi4py."""
