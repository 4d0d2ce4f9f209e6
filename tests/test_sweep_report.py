"""A sweep's grid table, heat map and axes."""

from pathlib import Path

import numpy as np
import pytest

from litmlp.report.plots.sweep import plot_heat_map, plot_metric_by_flag
from litmlp.report.sweep import create_grid_table, create_ranking_table, print_sweep, save_sweep
from litmlp.report.sweep_result import create_sweep_result
from litmlp.runs.sweep.grid import Grid
from litmlp.runs.trials.trial import TrialResult

TWO_FLAGS = {"lr": [0.1, 0.01], "model.network.activation": ["tanh", "odd", "relu"]}


def create_result(vary, failed_indices=()):
    """Configuration i scores 10 - i under both seeds, plus or minus 0.01."""
    grid, trials = Grid(vary, seeds=2), {}
    for index in range(len(grid.configurations)):
        for seed, noise in enumerate([-0.01, 0.01]):
            loss = 10 - index + noise
            trial = TrialResult({"val/loss": loss}, ["val/loss"], {"val/loss": [(1, loss)]})
            trials[index, seed] = TrialResult(failure="Bad.") if index in failed_indices else trial
    return create_sweep_result(grid.configurations, trials, 0, "val/loss", "min", Path())


def test_grid_table_and_heat_map_keep_the_order_of_the_values():
    result = create_result(TWO_FLAGS | {"data.batch_size": [8]}, failed_indices=[1])
    table = create_grid_table(result)
    assert table.header == ["lr \\ activation", "tanh", "odd", "relu"]
    assert table.rows == [
        ["0.1", "10.0000 ± 0.13", "failed", "8.0000 ± 0.13"],
        ["0.01", "7.0000 ± 0.13", "6.0000 ± 0.13", "* 5.0000 ± 0.13"],
    ]
    axes = plot_heat_map(result).axes[0]
    values = axes.collections[0].get_array().filled(np.nan)
    np.testing.assert_allclose(values, [[10, np.nan, 8], [7, 6, 5]])
    assert [label.get_text() for label in axes.get_xticklabels()] == ["tanh", "odd", "relu"]
    assert axes.patches[0].get_xy() == (2, 1)


@pytest.mark.parametrize("vary", [{"lr": [1, 2]}, {"a": [1, 2], "b": [1, 2], "c": [1, 2]}])
def test_only_two_varied_flags_give_a_grid(vary):
    assert create_grid_table(create_result(vary)) is None
    assert plot_heat_map(create_result(vary)) is None


@pytest.mark.slow
def test_every_rendering_has_the_grid_and_lists_a_failed_configuration(capsys):
    result = create_result(TWO_FLAGS, failed_indices=[1])
    save_sweep(result, {"name": "example"})
    print_sweep(result)
    page = Path("report.html").read_text()
    markdown = Path("sweep.md").read_text().replace("\\*", "*")
    for text in page, markdown, capsys.readouterr().out:
        assert "* 5.0000 ± 0.13" in text
    assert "1 configuration failed under every seed: lr 0.1, activation odd." in page
    assert "cannot be told apart from it" not in page
    assert create_ranking_table(result).rows[-1] == ["0.1", "odd", "", "", "failed"]
    for name in "heat_map", "learning_curves", "settings":
        assert Path(f"plots/{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("values", "scale", "positions"),
    [
        ([0.001, 0.003, 0.03, 0.1], "log", [0.001, 0.003, 0.03, 0.1]),
        ([64, 16, 32], "log", [16, 32, 64]),
        ([0, "1e-4", 0.01], "symlog", [0, 1e-4, 0.01]),
        ([0, 0.1, 0.2, 0.4], "linear", [0, 0.1, 0.2, 0.4]),
        ([1, 2, 3], "linear", [1, 2, 3]),
        ([0.001, 0.003, 0.1, -1], "linear", [0, 1, 2, 3]),
        (["relu", "tanh", 3], "linear", [0, 1, 2]),
    ],
)
def test_geometric_values_get_logarithmic_axis(values, scale, positions):
    (axes,) = plot_metric_by_flag(create_result({"x": values})).axes
    assert axes.get_xscale() == scale
    np.testing.assert_allclose(axes.lines[0].get_xdata().astype(float), positions, atol=1e-12)
