"""Data sets, and the loader that makes batches of them."""

from symbind.gluon.data import vision
from symbind.gluon.data.dataloader import DataLoader
from symbind.gluon.data.dataset import ArrayDataset, Dataset, RecordFileDataset, SimpleDataset
from symbind.gluon.data.sampler import (
    BatchSampler,
    FilterSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
)

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
    "vision",
]
