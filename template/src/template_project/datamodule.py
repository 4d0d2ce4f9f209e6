"""The DataModules: XOR, two circles and any CSV file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import LightningDataModule
from sklearn.datasets import make_circles
from sklearn.model_selection import train_test_split
from torch.utils.data import DataLoader, TensorDataset

from .preprocessing import Preprocessor


def create_dataset(features: np.ndarray, targets: np.ndarray) -> TensorDataset:
    return TensorDataset(torch.tensor(features).float(), torch.tensor(targets).long())


class SplitDataModule(LightningDataModule):
    """Serve the splits that a subclass returns from `get_dataset`.

    Args:
        batch_size: The number of rows in a batch, for each process.
        num_workers: The number of loader processes. Tensors in memory need none.
        test_size: The fraction of all rows that is held out for testing.
        val_size: The fraction of the remaining rows that is held out for validation.
        stratify: Whether each split keeps the class proportions.
        split_seed: Seeds the data and its split, which `seed_everything` does not change.
    """

    def __init__(
        self,
        batch_size: int = 64,
        num_workers: int = 0,
        test_size: float = 0.2,
        val_size: float = 0.15,
        stratify: bool = True,
        split_seed: int = 0,
    ) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.num_workers = num_workers
        self.test_size = test_size
        self.val_size = val_size
        self.stratify = stratify
        self.split_seed = split_seed

    def split_rows(self, targets: np.ndarray) -> dict[str, np.ndarray]:
        """Return the row indices of each split."""
        indices = {"train": np.arange(len(targets))}
        for split, size in ("test", self.test_size), ("val", self.val_size):
            indices["train"], indices[split] = train_test_split(
                indices["train"],
                test_size=size,
                stratify=targets[indices["train"]] if self.stratify else None,
                random_state=self.split_seed,
            )
        return indices

    def get_dataset(self, split: str) -> TensorDataset:
        raise NotImplementedError

    def create_loader(self, dataset: TensorDataset, shuffle: bool = False) -> DataLoader:
        return DataLoader(
            dataset, batch_size=self.batch_size, shuffle=shuffle, num_workers=self.num_workers
        )

    def train_dataloader(self) -> DataLoader:
        return self.create_loader(self.get_dataset("train"), shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return self.create_loader(self.get_dataset("val"))

    def test_dataloader(self) -> DataLoader:
        return self.create_loader(self.get_dataset("test"))

    def predict_dataloader(self) -> DataLoader:
        return self.test_dataloader()


class XOR(SplitDataModule):
    """The four corners of the unit square. They are too few to split, so every split has all."""

    def __init__(self, batch_size: int = 4) -> None:
        super().__init__(batch_size)

    def get_dataset(self, split: str) -> TensorDataset:
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        return create_dataset(corners, corners[:, 0] ^ corners[:, 1])


class Circles(SplitDataModule):
    """Two concentric circles.

    Args:
        num_samples: The number of points.
        noise: The standard deviation of the Gaussian noise on each coordinate.
    """

    def __init__(self, num_samples: int = 1000, noise: float = 0.03, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_samples = num_samples
        self.noise = noise

    def setup(self, stage: str) -> None:
        self.features, self.targets = make_circles(
            self.num_samples, noise=self.noise, random_state=self.split_seed
        )
        self.indices = self.split_rows(self.targets)

    def get_dataset(self, split: str) -> TensorDataset:
        indices = self.indices[split]
        return create_dataset(self.features[indices], self.targets[indices])


class CSVFile(SplitDataModule):
    """A CSV file with a class label in each row.

    Args:
        path: The file. If it does not exist, it is downloaded from `url`.
        target: The label column. A class's index is its position among the sorted labels.
        preprocessor: Selects the feature columns, and converts them.
        column_names: The names of all columns, for a file without a header.
        url: Where to download the file.
        sha256: The checksum that the download must have.
        predict_path: A file of rows to predict instead of the test rows. It needs no labels.
    """

    def __init__(
        self,
        path: str,
        target: str,
        preprocessor: Preprocessor,
        column_names: list[str] | None = None,
        url: str | None = None,
        sha256: str | None = None,
        predict_path: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path = Path(path)
        self.target = target
        self.preprocessor = preprocessor
        self.column_names = column_names
        self.url = url
        self.sha256 = sha256
        self.predict_path = predict_path
        self.classes: list[Any] = []

    def prepare_data(self) -> None:
        if self.url and not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(self.url, str(self.path), hash_prefix=self.sha256)

    def setup(self, stage: str) -> None:
        if stage == "predict" and self.predict_path:
            return  # the checkpoint has the statistics
        rows = pd.read_csv(self.path, names=self.column_names)
        if self.target not in rows:
            raise SystemExit(f"{self.path} has no target {self.target}. Choose from {list(rows)}.")
        self.rows = rows.dropna(subset=self.target)
        self.indices = self.split_rows(self.rows[self.target].to_numpy())
        if not self.classes:
            self.classes = sorted(set(self.rows[self.target]))
            self.preprocessor.fit(self.rows.iloc[self.indices["train"]])

    def get_dataset(self, split: str) -> TensorDataset:
        # Transform here and not in setup, since Lightning calls load_state_dict after setup.
        rows = self.rows.iloc[self.indices[split]]
        targets = np.array([self.classes.index(label) for label in rows[self.target]])
        return create_dataset(self.preprocessor.transform(rows), targets)

    def predict_dataloader(self) -> DataLoader:
        if self.predict_path is None:
            return self.test_dataloader()
        rows = pd.read_csv(self.predict_path, names=self.column_names)
        features = torch.tensor(self.preprocessor.transform(rows)).float()
        return self.create_loader(TensorDataset(features))

    def state_dict(self) -> dict[str, Any]:
        return {"classes": self.classes, "statistics": self.preprocessor.statistics}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.classes = state_dict["classes"]
        self.preprocessor.statistics = state_dict["statistics"]
