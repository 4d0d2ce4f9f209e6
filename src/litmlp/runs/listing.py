"""The runs command. It reads only small files, and imports no torch."""

import glob
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from litmlp.config.flags import as_flags
from litmlp.console import console, number
from litmlp.errors import LitmlpError, suggest
from litmlp.files import refuse_to_overwrite
from litmlp.metric_modes import MODES_FILE, MetricMode, require_metric_mode
from litmlp.runs.folder import LOGS, RunFolder, data_files, name_folder

DEFAULT_METRICS = ("val/loss", "test/accuracy", "test/auroc", "test/rmse")
MAX_METRIC_COLUMNS = 8
MAX_SETTING_COLUMNS = 6
MARKER_FILES = ("version_*/config.yaml", "sweep_*/sweep.json", "search/journal.log")


@dataclass(frozen=True)
class RunSummary:
    """A run, sweep or search. For the last two, `flags` and `scores` are those of the best trial."""

    name: str
    state: str
    flags: dict[str, Any]
    scores: dict[str, float]
    metric_modes: dict[str, MetricMode]

    def list_main_metrics(self) -> list[str]:
        """Return the metrics to show: a selection of LitMLP's, or all of any other module's."""
        is_litmlp = "model.member_settings" in self.flags  # also true for its subclasses
        names = [*DEFAULT_METRICS, *self.metric_modes, *([] if is_litmlp else self.scores)]
        return [name for name in names if name in self.scores]


def list_runs(
    root: Path, name: str, sort: str | None, metric_mode: MetricMode | None, output: Path | None
) -> None:
    runs = _read_runs(root, name)
    settings = _list_differing_settings(runs)
    rows = [
        {"run": run.name, "state": run.state, **run.scores}
        | {key: _plain(run.flags[key]) for key in settings if key in run.flags}
        for run in runs
    ]
    sorts_by_metric = any(sort in run.scores for run in runs)
    if sort:
        mode = metric_mode or (_get_declared_mode(runs, sort) if sorts_by_metric else "min")
        rows = _sort_rows(rows, sort, mode)
    elif metric_mode:
        raise LitmlpError("--metric_mode is the direction of --sort. Pass --sort NAME with it.")
    if output:
        import pandas as pd

        from litmlp.tables import write_table

        refuse_to_overwrite([output], _inputs_of_runs(root))
        write_table(pd.DataFrame(rows).convert_dtypes(), output)
        console.print(f"Wrote {len(rows):,} runs to {output}")
        return

    main_metrics = [key for run in runs for key in run.list_main_metrics()]
    defaults = [key for key in DEFAULT_METRICS if key in main_metrics]
    metrics = list(dict.fromkeys([*defaults, *main_metrics]))
    shown_metrics = metrics[:MAX_METRIC_COLUMNS]
    if sort and sorts_by_metric and sort not in shown_metrics:
        shown_metrics.append(sort)
    # Plain columns that never wrap: a terminal can scroll, and grep can read them.
    header = ["run", "state", *shown_metrics, *settings[:MAX_SETTING_COLUMNS]]
    lines = [header, *([_cell(row.get(k), k in shown_metrics) for k in header] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        console.print("  ".join(map(str.ljust, line, widths)).rstrip())
    if hidden_count := len(set(metrics) - set(shown_metrics)):
        console.print(f"{hidden_count} more metrics were logged. See all with --output runs.csv.")
    if hidden_count := len(settings[MAX_SETTING_COLUMNS:]):
        console.print(
            f"{hidden_count} more settings differ. Narrow the list with --name, "
            "or see all with --output runs.csv."
        )


def _read_runs(root: Path, name_pattern: str) -> list[RunSummary]:
    """Return the runs whose name matches, oldest first. Only `*` is a wildcard."""
    logs = root.expanduser() / LOGS
    name = str(name_folder(root, name_pattern).relative_to(logs))
    pattern = "*".join(map(glob.escape, name.split("*")))
    markers = [path for marker in MARKER_FILES for path in logs.glob(f"{pattern}/{marker}")]
    if not markers:
        raise LitmlpError(
            f"There are no such runs in {logs}. Run fit, or set --trainer.default_root_dir."
        )
    runs = []
    for marker in sorted(markers, key=lambda path: path.stat().st_mtime):
        directory = RunFolder(marker.parents[1], marker.parent)
        state = directory.state if marker.name == "config.yaml" else _state_of_trials(directory)
        runs.append(
            RunSummary(
                str(directory.path.relative_to(logs)),
                state,
                as_flags(_settings(marker)),
                _read_json(directory.metrics) if state == "finished" else {},
                _read_json(directory.path / MODES_FILE),
            )
        )
    return runs


def _read_json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def _list_differing_settings(runs: list[RunSummary]) -> list[str]:
    """Return the flags that differ between runs, those with the most values first."""
    values: dict[str, set[str]] = {}
    for run in runs:
        for name, value in run.flags.items():
            values.setdefault(name, set()).add(repr(value))
    differing = (name for name in values if name != "name" and len(values[name]) > 1)
    return sorted(differing, key=lambda name: -len(values[name]))


def _get_declared_mode(runs: list[RunSummary], metric: str) -> MetricMode:
    modes = {run.metric_modes[metric]: run.name for run in runs if metric in run.metric_modes}
    if len(modes) > 1:
        raise LitmlpError(
            f"{modes['min']} minimises {metric}, and {modes['max']} maximises it. "
            "Pass --metric_mode min or --metric_mode max."
        )
    return next(iter(modes)) if modes else require_metric_mode(metric)


def _sort_rows(rows: list[dict[str, Any]], key: str, mode: MetricMode) -> list[dict[str, Any]]:
    """Sort ascending for `min` and descending for `max`. Rows without a value come last."""
    columns = dict.fromkeys(name for row in rows for name in row)
    if key not in columns:
        raise LitmlpError(f"No run has {key} to sort by. {suggest(key, columns)}")
    with_value = [row for row in rows if row.get(key) is not None]
    with_value.sort(key=lambda row: (isinstance(row[key], str), row[key]), reverse=mode == "max")
    return with_value + [row for row in rows if row.get(key) is None]


def _settings(mark: Path) -> dict[str, Any]:
    """For a sweep or a search, the best ones."""
    file = mark if mark.name == "config.yaml" else mark.with_name("best.yaml")
    return _read(file) if file.exists() else {}


def _state_of_trials(folder: RunFolder) -> str:
    if any(RunFolder(folder.path, part).is_claimed() for part in folder.path.glob("parts/*/")):
        return "running"
    return "finished" if (folder.path / "best.yaml").exists() else "unfinished"


def _read(config: Path) -> dict[str, Any]:
    return yaml.load(config.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def _inputs_of_runs(root: Path) -> list[Path]:
    configs = (root.expanduser() / LOGS).glob("**/version_*/config.yaml")
    return [file for config in configs for file in data_files(config.parent, _read(config))]


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value.rpartition(".")[2] if value.startswith(("litmlp.", "torch.")) else value
    return json.dumps(value) if isinstance(value, list) else value


def _cell(value: Any, is_score: bool) -> str:
    return "" if value is None else number(value) if is_score else str(value)
