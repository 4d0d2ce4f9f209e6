"""Rendering a `SweepResult` to the terminal, Markdown, a page and figures."""

import io
import re
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from litmlp.console import console, counted, number, print_table
from litmlp.files import write_atomically, write_json
from litmlp.report import hints
from litmlp.report.blocks import TextTable
from litmlp.report.page.rendering import PAGE, Picture, render
from litmlp.report.page.run import repeating
from litmlp.report.plots.gallery import save_figures
from litmlp.report.plots.sweep import plot_curves, plot_heat_map, plot_metric_by_flag
from litmlp.report.sweep_result import SweepResult, format_configuration, shorten_flags
from litmlp.tables import write_table

MAX_PRINTED_ROWS = 30
MAX_PRINTED_GRID_COLUMNS = 8
MAX_NAMED_FAILURES = 5
BEST, TIE = "*", "~"
CAPTIONS = {
    "heat_map": "The mean over seeds. Darker is better, and the best configuration has a frame.",
    "learning_curves": "A curve that still improves at its end would gain from a longer run.",
    "settings": "Each bar includes seed noise that the paired differences of the table exclude.",
}


def print_sweep(result: SweepResult) -> None:
    ranking = create_ranking_table(result)
    print_table(ranking.header, ranking.rows[:MAX_PRINTED_ROWS])
    if hidden_count := len(ranking.rows[MAX_PRINTED_ROWS:]):
        console.print(f"and {counted(hidden_count, 'more configuration')}, in sweep.md")
    console.print("\n" + "\n".join(_explain_ranking(result)))
    if grid := create_grid_table(result):
        if len(grid.rows) > MAX_PRINTED_ROWS or len(grid.header) - 1 > MAX_PRINTED_GRID_COLUMNS:
            console.print("\nThe grid table is too large for a terminal. It is in sweep.md.")
        else:
            console.print(f"\n{_explain_grid(result)}")
            print_table(grid.header, grid.rows)
    best_config = hints.short(result.folder / "best.yaml")
    console.print(f"\nSaved in {hints.short(result.folder)}. To train the best configuration:")
    console.print(f"  {hints.command('fit', '--config', best_config)}")
    console.print(f"\nThe whole report is one page: {hints.short(result.folder / PAGE)}")


def save_sweep(result: SweepResult, settings: dict[str, Any]) -> None:
    directory = result.folder
    write_table(_convert_numeric_columns(result.table), directory / "sweep.csv")
    write_atomically(directory / "sweep.md", _render_markdown(result))
    figures = {
        "heat_map": plot_heat_map(result),
        "learning_curves": plot_curves(result),
        "settings": plot_metric_by_flag(result),
    }
    images = save_figures(figures.items(), directory / "plots")
    for name, figure in figures.items():
        if figure is not None:
            write_atomically(directory / f"plots/{name}.pdf", _render_pdf(figure))
    write_atomically(directory / PAGE, _render_page(result, images, settings))
    write_json(directory / "metrics.json", result.compute_means(result.best_index))


def create_ranking_table(result: SweepResult) -> TextTable:
    """Return a row for each configuration, best first."""
    test_columns = _find_test_columns(result)
    test_means = result.table[test_columns].groupby(level=0).mean().to_numpy()
    rows = []
    for index in result.summary.index:
        row = result.summary.loc[index]
        difference = _format_interval(row["difference"], row["difference_margin"], signed=True)
        rows.append(
            [
                *result.configurations[index].values(),
                _format_interval(row["mean"], row["margin"]),
                "best" if index == result.best_index else difference,
                _get_remark(result, index),
                *("" if pd.isna(mean) else number(mean) for mean in test_means[index]),
            ]
        )
    flags = shorten_flags(result.configurations[0]).values()
    return TextTable([*flags, result.metric, "from the best", "", *test_columns], rows)


def create_grid_table(result: SweepResult) -> TextTable | None:
    """Return the metric by the values of two flags, or None unless two were varied."""
    if (grid := result.create_index_grid()) is None:
        return None
    rows = []
    for value, indices in zip(grid.index, grid.to_numpy(), strict=True):
        entries = []
        for index in indices:
            row = result.summary.loc[index]
            marker = BEST if index == result.best_index else ""
            parts = marker, _get_remark(result, index), _format_interval(row["mean"], row["margin"])
            entries.append(" ".join(filter(None, parts)))
        rows.append([value, *entries])
    return TextTable([" \\ ".join(shorten_flags(result.choices).values()), *grid.columns], rows)


def _get_remark(result: SweepResult, index: int) -> str:
    row = result.summary.loc[index]
    if row["seeds"] == 0:
        return "failed"
    if failed_count := result.seed_count - int(result.summary["seeds"][index]):
        return f"({failed_count} failed)"
    return TIE if index != result.best_index and not row["is_apart"] else ""


def _find_test_columns(result: SweepResult) -> list[str]:
    """Return the test metric whose name corresponds to the ranked one, if the table has it."""
    renamed = re.sub(r"(?<![a-z])(validation|valid|val)(?![a-z])", "test", result.metric, count=1)
    names = (renamed, f"test/{result.metric}")
    return [name for name in names if name != result.metric and name in result.table][:1]


def _format_interval(value: float, margin: float, *, signed: bool = False) -> str:
    if pd.isna(value):
        return ""
    text = f"+{number(value)}" if signed and value >= 0 else number(value)
    return text if pd.isna(margin) else f"{text} ± {margin:.2g}"


def _explain_ranking(result: SweepResult) -> list[str]:
    lines = [f"A {'lower' if result.metric_mode == 'min' else 'higher'} {result.metric} is better."]
    if result.seed_count > 1:
        lines += [
            f"Means over {result.seed_count} seeds, ± their 95% intervals. "
            "Differences are paired by seed.",
            f"{TIE} cannot be told apart from the best. Seeds vary the initial weights, not the rows.",
        ]
    else:
        lines.append("With one seed, no difference can be told from chance.")
    failures = result.table["failure"].dropna().astype(str)
    counts = failures.str.replace(r" by step [\d,]+", "", regex=True).value_counts()
    return lines + [f"{counted(count, 'trial')} failed: {why}" for why, count in counts.items()]


def _explain_grid(result: SweepResult) -> str:
    row_flag, column_flag = shorten_flags(result.choices).values()
    return f"{result.metric} by {row_flag} (rows) and {column_flag} (columns); {BEST} is the best."


def _summarize_ranking(result: SweepResult) -> str:
    remarks = {index: _get_remark(result, index) for index in result.summary.index}
    text = f"Best by {result.metric}: {format_configuration(result.best)}."
    if tie_count := list(remarks.values()).count(TIE):
        text += f" {counted(tie_count, 'other configuration')} cannot be told apart from it."
    if failed := [index for index, remark in remarks.items() if remark == "failed"]:
        labels = [format_configuration(result.configurations[index]) for index in failed]
        names = f": {'; '.join(labels)}" if len(labels) <= MAX_NAMED_FAILURES else ""
        text += f" {counted(len(failed), 'configuration')} failed under every seed{names}."
    return text


def _render_page(result: SweepResult, images: dict[str, bytes], settings: dict[str, Any]) -> str:
    grid = create_grid_table(result)
    sections: dict[str, list[Any]] = {
        "Which is best": [
            _summarize_ranking(result),
            create_ranking_table(result),
            *_explain_ranking(result),
        ],
        "The grid": [_explain_grid(result), grid] if grid else [],
        "How they differ": [Picture(png, CAPTIONS[name]) for name, png in images.items()],
        "To train the best configuration": repeating(settings, result.folder / "best.yaml"),
    }
    configurations = counted(len(result.configurations), "configuration")
    subtitle = f"{configurations}, with {counted(result.seed_count, 'seed')} each."
    return render(f"A sweep of {settings['name']}", subtitle, sections)


def _render_markdown(result: SweepResult) -> str:
    blocks = [
        _render_markdown_table(create_ranking_table(result)),
        "\n".join(map(_escape_markdown, _explain_ranking(result))),
    ]
    if grid := create_grid_table(result):
        blocks += [_escape_markdown(_explain_grid(result)), _render_markdown_table(grid)]
    return "\n\n".join(blocks) + "\n"


def _render_markdown_table(table: TextTable) -> str:
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    return "\n".join(f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", " ".join(text.split()))


def _render_pdf(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.set_layout_engine("none")  # drawing the PNG has already computed the layout
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # many publishers reject Type 3 fonts
        figure.savefig(content, format="pdf", metadata={"CreationDate": None})
    return content.getvalue()


def _convert_numeric_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Convert columns of numeric text, so that -1 is not escaped as a spreadsheet formula."""
    converted = {name: pd.to_numeric(values, errors="coerce") for name, values in table.items()}
    numeric = {str(name): values for name, values in converted.items() if values.notna().all()}
    return table.assign(**numeric).reset_index(drop=True)
