"""A look at the table itself, without its test rows."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from litmlp.data import TabularDataModule
from litmlp.report.plots.style import BLUE, annotate_cells, literal, new_figure
from litmlp.tables.distinct import is_gap


def missing_counts(data: TabularDataModule) -> Figure:
    frame = data.table.iloc[data.fitting_rows]
    counts = frame.apply(is_gap).sum().sort_values(kind="stable")
    figure, (axes,) = new_figure()
    bars = axes.barh([literal(str(name)) for name in counts.index], counts.to_numpy(), color=BLUE)
    axes.bar_label(bars, padding=3)
    axes.set(title=f"Missing cells in the {len(frame):,} non-test rows", xlabel="rows")
    return figure


def correlations(data: TabularDataModule) -> Figure:
    frame, preparation = data.table.iloc[data.fitting_rows], data.preparation
    features = pd.DataFrame(preparation.features(frame).numpy())
    matrix = features.assign(target=preparation.targets(frame).flatten()).corr().to_numpy()
    target = data.outcome.name + "".join(f"={label}" for label in data.outcome.labels[1:2])
    names = [literal(name) for name in (*preparation.feature_names, target)]
    figure, (axes,) = new_figure(size=(7.2, 6.0))
    figure.colorbar(axes.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1))
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set_title("Correlations in the non-test rows")
    annotate_cells(axes, matrix, np.abs(matrix) > 0.6, ".2f")
    return figure
