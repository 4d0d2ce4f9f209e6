"""What `litmlp.sweep` returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from litmlp.metric_modes import MetricMode
from litmlp.report.comparison import compare
from litmlp.report.page.rendering import PAGE, in_a_frame


@dataclass(repr=False)
class SweepResult:
    """The scores of all trials, and the ranking of the configurations.

    Args:
        table: As sweep.csv, with a row for each trial. Its index is the configuration's.
        summary: A row for each configuration, best first, as `report.comparison.compare` gives it.
        configurations: The varied flags' values, as they were typed.
        curves: For each configuration, a row for each step and a column for each finished seed.
        curve_metric: The metric of `curves`: `metric`, if the trials recorded it while training.
    """

    table: pd.DataFrame
    summary: pd.DataFrame
    configurations: list[dict[str, str]]
    curves: list[pd.DataFrame]
    curve_metric: str
    metric: str
    metric_mode: MetricMode
    folder: Path

    @property
    def best_index(self) -> int:
        return int(self.summary.index[0])

    @property
    def best(self) -> dict[str, str]:
        return self.configurations[self.best_index]

    @property
    def seed_count(self) -> int:
        return self.table["seed"].nunique()

    @property
    def choices(self) -> dict[str, list[str]]:
        """The values of each flag that has more than one."""
        values = {
            flag: list(dict.fromkeys(configuration[flag] for configuration in self.configurations))
            for flag in self.configurations[0]
        }
        return {flag: choices for flag, choices in values.items() if len(choices) > 1}

    def create_index_grid(self) -> pd.DataFrame | None:
        """Return the configurations' indices as a matrix, or None unless two flags were varied."""
        if len(self.choices) != 2:
            return None
        (row_flag, rows), (column_flag, columns) = self.choices.items()
        indices = pd.DataFrame(self.configurations).reset_index(names="configuration index")
        grid = indices.pivot(index=row_flag, columns=column_flag, values="configuration index")
        return grid.loc[rows, columns]

    def compute_means(self, index: int) -> dict[str, float]:
        """Return each score's mean over the seeds of one configuration."""
        other_columns = [*self.configurations[index], "seed", "failure"]
        means = self.table.loc[[index]].drop(columns=other_columns).mean().dropna()
        return {str(name): float(value) for name, value in means.items()}

    def _repr_html_(self) -> str:
        return in_a_frame((self.folder / PAGE).read_text("utf-8"))

    def __repr__(self) -> str:
        return f"<SweepResult best {format_configuration(self.best)}, in {self.folder}>"


def create_sweep_result(
    configurations: list[dict[str, str]],
    trial_results: Mapping[tuple[int, int], Any],
    first_seed: int,
    metric: str,
    metric_mode: MetricMode,
    directory: Path,
) -> SweepResult:
    """Rank the configurations. `trial_results` is keyed by configuration index and seed offset."""
    trials = sorted(trial_results.items())
    rows = [
        {**configurations[index], "seed": first_seed + seed_offset, **trial.scores}
        for (index, seed_offset), trial in trials
    ]
    table = pd.DataFrame(rows, pd.Index([index for (index, _), _ in trials], name="configuration"))
    table["failure"] = [trial.failure for _, trial in trials]
    scores = table.pivot(columns="seed", values=metric)
    summary = compare(scores, lower_is_better=metric_mode == "min")

    recorded_metrics = [name for _, trial in trials for name in trial.curves]
    curve_metric = metric if metric in recorded_metrics else next(iter(recorded_metrics), metric)
    seed_curves: list[dict[int, pd.Series]] = [{} for _ in configurations]
    for (index, seed_offset), trial in trials:
        if not trial.failure:
            points = dict(trial.curves.get(curve_metric, []))
            seed_curves[index][seed_offset] = pd.Series(points, dtype=float)
    curves = [pd.DataFrame(columns).sort_index() for columns in seed_curves]
    return SweepResult(
        table, summary, configurations, curves, curve_metric, metric, metric_mode, directory
    )


def shorten_flags(flags: Iterable[str]) -> dict[str, str]:
    """Map each flag to its last component, or to itself if another flag ends in the same one."""
    endings = {flag: flag.rpartition(".")[2] for flag in flags}
    names = list(endings.values())
    return {flag: name if names.count(name) == 1 else flag for flag, name in endings.items()}


def format_configuration(configuration: Mapping[str, str]) -> str:
    names = shorten_flags(configuration)
    return ", ".join(f"{names[flag]} {configuration[flag]}" for flag in names) or "all seeds"
