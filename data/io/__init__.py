"""Iterators that feed batches to a module."""

import sys as _sys

from symbind._compat.absent import absent_members as _absent_members
from symbind.io.arrays import NDArrayIter
from symbind.io.batches import DataBatch, DataDesc, DataIter
from symbind.io.image_records import ImageRecordInt8Iter, ImageRecordIter, ImageRecordUInt8Iter
from symbind.io.samples import MXDataIter
from symbind.io.tables import CSVIter, MNISTIter
from symbind.io.wrappers import PrefetchingIter, ResizeIter

LibSVMIter = _absent_members(__name__, "symbind has no sparse arrays")("LibSVMIter")
ImageDetRecordIter = _absent_members(__name__, "symbind has no augmentation of boxes")(
    "ImageDetRecordIter"
)
# Scripts also find these names in the module that defines them in MXNet.
io = _sys.modules[f"{__name__}.io"] = _sys.modules[__name__]

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageRecordInt8Iter",
    "ImageRecordIter",
    "ImageRecordUInt8Iter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
