"""The Pima Indians Diabetes data.

Collected by the US National Institute of Diabetes and Digestive and Kidney Diseases, in the scaled
form used by Sung Kim's PyTorchZeroToAll course.
"""

from typing import Any, ClassVar

from litmlp.data.datasets.download import Download, Downloaded
from litmlp.tables import ReadOptions

COLUMNS = [
    "pregnancies",
    "glucose",
    "blood_pressure",
    "skin_thickness",
    "insulin",
    "bmi",
    "pedigree",
    "age",
    "label",
]


class Diabetes(Downloaded):
    """759 patients, with eight features that are already scaled to [-1, 1].

    Args:
        positive: In this file, 0 means diabetic.
    """

    table_file = Download(
        "diabetes.csv.gz",
        "https://raw.githubusercontent.com/hunkim/PyTorchZeroToAll/"
        "e5a260fac0b4ff1e2ec434fc6f0d962ac97fc289/data/diabetes.csv.gz",
        "398214d0f6b7f4a722f598d8e424f28bc078abbd16ebdeea0f8e264492325aa4",
    )
    label_meanings: ClassVar = {"0": "diabetic", "1": "not diabetic"}

    def __init__(self, *, positive: str | int | bool | None = 0, **kwargs: Any) -> None:
        super().__init__(positive=positive, **kwargs)

    def read_options(self, expected: list[str]) -> ReadOptions:
        return ReadOptions(names=COLUMNS, expected=expected)
