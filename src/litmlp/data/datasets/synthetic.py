"""Generated two-dimensional datasets."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_circles

from litmlp.data.base import TabularDataModule
from litmlp.data.datasets.points import XOR
from litmlp.errors import LitmlpError


class Generated(TabularDataModule):
    """Points drawn from the split's seed, so that they are the same in every run.

    Args:
        samples: How many points to draw.
        noise: The standard deviation of the Gaussian noise on each coordinate.
    """

    is_public = True

    def __init__(self, *, samples: int = 1000, noise: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.samples = samples
        self.noise = noise

    def prepare_data(self) -> None:
        if self.samples < 2 or self.noise < 0:
            raise LitmlpError(
                "--data.samples must be at least 2 and --data.noise at least 0, "
                f"got {self.samples} and {self.noise}."
            )


class NoisyXOR(Generated):
    """Random corners of XOR, with noise on their positions."""

    def load(self) -> pd.DataFrame:
        # RandomState, unlike default_rng, promises the same draws in every NumPy release.
        random = np.random.RandomState(self.split_seed)
        corners = random.randint(2, size=(self.samples, 2))
        points = corners + random.normal(scale=self.noise, size=corners.shape)
        return pd.DataFrame(points, columns=["x1", "x2"]).assign(label=corners.sum(axis=1) % 2)

    def examples(self) -> pd.DataFrame:
        return XOR().table


class Circles(Generated):
    """A ring of class 1 inside a ring of class 0."""

    def load(self) -> pd.DataFrame:
        points, labels = make_circles(self.samples, noise=self.noise, random_state=self.split_seed)
        return pd.DataFrame(points, columns=["x1", "x2"]).assign(label=labels)


class Spirals(Generated):
    """Two arms that wind around each other, one and three quarter times."""

    def load(self) -> pd.DataFrame:
        random = np.random.RandomState(self.split_seed)
        labels = np.arange(self.samples) % 2
        radii = np.sqrt(random.uniform(0.01, 1, self.samples))  # which spreads them evenly
        angles = 2 * np.pi * (1.75 * radii + labels / 2)
        points = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        points += random.normal(scale=self.noise, size=points.shape)
        return pd.DataFrame(points, columns=["x1", "x2"]).assign(label=labels)
