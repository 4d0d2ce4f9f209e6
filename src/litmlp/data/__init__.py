"""LightningDataModules: one base that splits and batches, and a short subclass for each dataset."""

from litmlp.data.base import TabularDataModule
from litmlp.data.batches import NamedBatch
from litmlp.data.datasets.diabetes import Diabetes
from litmlp.data.datasets.points import XOR, ExamScores, Line, SinglePoint
from litmlp.data.datasets.scikit import Digits, Iris
from litmlp.data.datasets.synthetic import Circles, NoisyXOR, Spirals
from litmlp.data.datasets.titanic import Titanic
from litmlp.data.table import Table

__all__ = [
    "XOR",
    "Circles",
    "Diabetes",
    "Digits",
    "ExamScores",
    "Iris",
    "Line",
    "NamedBatch",
    "NoisyXOR",
    "SinglePoint",
    "Spirals",
    "Table",
    "TabularDataModule",
    "Titanic",
]
