"""Datasets that come with scikit-learn."""

import pandas as pd
from sklearn.datasets import load_digits, load_iris

from litmlp.data.base import TabularDataModule


class Iris(TabularDataModule):
    """Fisher's 150 irises: four measurements and one of three species."""

    target_column = "species"

    def load(self) -> pd.DataFrame:
        iris = load_iris(as_frame=True)
        return iris.data.assign(species=iris.target_names[iris.target])


class Digits(TabularDataModule):
    """Alpaydin and Kaynak's 1,797 handwritten digits of 8 by 8 pixels."""

    target_column = "digit"

    def load(self) -> pd.DataFrame:
        digits = load_digits(as_frame=True)
        return digits.data.assign(digit=digits.target)
