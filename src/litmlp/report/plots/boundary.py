"""The decision boundary of a classifier with two inputs."""

import math
from typing import Any, Self

import numpy as np
from lightning import LightningModule
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from litmlp.data import TabularDataModule
from litmlp.data.splits import Split
from litmlp.inference.predictor import Predictor
from litmlp.models import LitMLP
from litmlp.report.plots.style import GREY, colours, literal, new_figure
from litmlp.tables.schema import Cells

CELLS = 100  # along each side
SKETCH_PIXELS = 200
MOST_POINTS = 2000


class Plane:
    """A grid over the two input columns, and the model's answers on it."""

    def __init__(self, module: LitMLP, data: TabularDataModule) -> None:
        self.module, self.data = module, data
        self.columns = data.preparation.schema.numbers
        self.colours = to_rgba_array(colours(len(data.outcome.labels)))[:, :3]
        self.training_points = self.points("train")
        positions = self.training_points[0]
        low, high = np.nanmin(positions, axis=0), np.nanmax(positions, axis=0)
        margin = np.where(high > low, 0.15 * (high - low), 1)
        self.low, self.high = low - margin, high + margin
        self.x, self.y = np.linspace(self.low, self.high, CELLS).T
        # A sketch is drawn during training, so a large stack gets a coarse one.
        self.members = module.members.count
        self._sketch_cells = CELLS // (1 if self.members == 1 else 2 if self.members < 16 else 4)
        self._sketch_grid = self.grid(self._sketch_cells)

    @classmethod
    def of(cls, module: LightningModule, data: Any) -> Self | None:
        if not (isinstance(module, LitMLP) and isinstance(data, TabularDataModule)):
            return None
        schema = data.preparation.schema
        is_flat = [column.kind for column in schema.used] == ["number", "number"]
        return cls(module, data) if is_flat and data.outcome.labels else None

    def points(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """Positions `(rows, 2)` and class indices `(rows,)`."""
        rows = self.data.rows[split]
        rows = rows[:: 1 + len(rows) // MOST_POINTS]
        classes = self.data.encoded_target[rows].flatten().astype(int)
        return self.data.cells[0][rows], classes

    def grid(self, cells: int) -> Cells:
        """The two numbers of each cell, row by row from the bottom, and no category codes."""
        points = np.stack(np.meshgrid(*np.linspace(self.low, self.high, cells).T), axis=-1)
        return points.reshape(-1, 2), np.empty((cells**2, 0), dtype=np.int64)

    def probabilities(self, grid: Cells) -> np.ndarray:
        cells = math.isqrt(len(grid[0]))
        return (
            Predictor(self.module, self.data).decoded(grid).reshape(cells, cells, -1)
        )  # (y, x, class)

    def shading(self, probabilities: np.ndarray) -> np.ndarray:
        """The leading class's colour, fading to white as its lead shrinks: `(y, x, 3)`."""
        leading, chance = probabilities.argmax(axis=-1), 1 / len(self.colours)
        confidence = np.take_along_axis(probabilities, leading[..., None], axis=-1)
        strength = 0.08 + 0.32 * np.nan_to_num(confidence - chance) / (1 - chance)
        return 1 - strength * (1 - self.colours)[leading]

    def sketch(self) -> np.ndarray:
        """A small picture made without matplotlib, which is too slow to call during training."""
        zoom = SKETCH_PIXELS // self._sketch_cells
        image = (255 * self.shading(self.probabilities(self._sketch_grid))).astype(np.uint8)
        image = image.repeat(zoom, axis=0).repeat(zoom, axis=1)
        positions, classes = self.training_points
        known = np.isfinite(positions).all(axis=1)
        x, y = ((positions[known] - self.low) / (self.high - self.low) * len(image)).astype(int).T
        for down, across in np.ndindex(2, 2) if len(x) > 50 else np.ndindex(5, 5):
            image[y + down, x + across] = 255 * self.colours[classes[known]]
        return image[::-1]

    def figure(self) -> Figure:
        figure, (axes,) = new_figure(size=(6.4, 4.8))
        probabilities = self.probabilities(self.grid(CELLS))
        extent = (self.low[0], self.high[0], self.low[1], self.high[1])
        shading = self.shading(probabilities)
        axes.imshow(shading, origin="lower", extent=extent, aspect="auto", interpolation="bilinear")
        for index in range(1, len(self.colours)):
            lead = probabilities[..., index] - np.delete(probabilities, index, axis=-1).max(axis=-1)
            if lead.min() < 0 < lead.max():
                axes.contour(self.x, self.y, lead, levels=[0], colors="black", linewidths=1)

        positions, classes = self.training_points
        size = 90 if len(classes) < 50 else 9
        x, y = positions.T
        axes.scatter(x, y, s=size, c=self.colours[classes], linewidths=0)
        legend = [
            Line2D([], [], marker="s", linestyle="", color=colour, label=f"class {literal(name)}")
            for name, colour in zip(self.data.label_names, self.colours, strict=True)
        ]
        legend.append(Line2D([], [], marker=".", linestyle="", color=GREY, label="training"))
        if np.setdiff1d(self.data.rows["test"], self.data.rows["train"]).size:
            positions, classes = self.points("test")
            x, y = positions.T
            axes.scatter(x, y, s=24, c=self.colours[classes], marker="^", ec="black", lw=0.5)
            legend.append(Line2D([], [], marker="^", ls="", color=GREY, mec="black", label="test"))
        axes.legend(handles=legend, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        axes.set(xlabel=literal(self.columns[0]), ylabel=literal(self.columns[1]))
        axes.set_title("Decision boundary" + " of the ensemble" * (self.members > 1))
        return figure
