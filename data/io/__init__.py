"""Iterators that feed batches to a module."""

from symbind.io.arrays import NDArrayIter
from symbind.io.batches import DataBatch, DataDesc, DataIter
from symbind.io.detection_records import ImageDetRecordIter
from symbind.io.image_records import ImageRecordInt8Iter, ImageRecordIter, ImageRecordUInt8Iter
from symbind.io.samples import MXDataIter
from symbind.io.tables import CSVIter, LibSVMIter, MNISTIter
from symbind.io.wrappers import PrefetchingIter, ResizeIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageDetRecordIter",
    "ImageRecordInt8Iter",
    "ImageRecordIter",
    "ImageRecordUInt8Iter",
    "LibSVMIter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
