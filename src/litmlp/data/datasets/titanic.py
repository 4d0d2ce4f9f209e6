"""Kaggle's Titanic passengers, as republished in the R package `titanic`."""

from typing import Any, ClassVar

from litmlp.data.datasets.download import Download, Downloaded
from litmlp.tables import Scaling

SOURCE = (
    "https://raw.githubusercontent.com/cran/titanic/"
    "a2e2f973f57a9c94605adecc260b44fbc523aa16/inst/data-raw"
)


class Titanic(Downloaded):
    """891 passengers as 10 features. The defaults are the split that tutorials use."""

    table_file = Download(
        "titanic_train.csv",
        f"{SOURCE}/train.csv",
        "7d118fef8b6ccf7f81111877bc388536f7b1e498a655e3d649d19aaa010e9f6f",
    )
    other_files = (
        Download(
            "titanic_test.csv",
            f"{SOURCE}/test.csv",
            "56023b9948236f3c7a1c9448fcf418b283e109ef177fa8c7e069158dd7dd52b2",
        ),
    )
    target_column = "Survived"
    stratify_test = False
    id_columns = ("PassengerId",)
    dropped_columns = ("Name", "Ticket", "Cabin")
    unscaled_columns = ("SibSp", "Parch")
    fill_by: ClassVar = {"Age": "Pclass"}
    label_meanings: ClassVar = {"0": "died", "1": "survived"}
    plot_columns = True

    def __init__(
        self,
        *,
        test_size: float = 0.3,
        split_seed: int = 55,
        scaling: Scaling = "minmax",
        **kwargs: Any,
    ) -> None:
        super().__init__(test_size=test_size, split_seed=split_seed, scaling=scaling, **kwargs)
