"""The explain command: importance and partial dependence, as a table and plots."""

from pathlib import Path

import pandas as pd

from litmlp.console import console, number
from litmlp.data.new_test import use_as_test_rows
from litmlp.data.splits import SPLIT_NAMES, Split
from litmlp.errors import LitmlpError
from litmlp.files import refuse_to_overwrite
from litmlp.inference.explanation import REPEATS, Explainer
from litmlp.inference.predictor import Predictor
from litmlp.report import hints
from litmlp.report.blocks import TextTable, print_blocks
from litmlp.report.page.rendering import PAGE, Folded, Picture, replace_importance
from litmlp.report.plots.explanation import dependence_panels, importance_bars
from litmlp.report.plots.gallery import save_figures
from litmlp.report.table import print_data_notes
from litmlp.tables import write_table
from litmlp.tables.files import Paths

LEADING_COLUMNS = 6
MOST_LISTED = 30
CAPTIONS = {
    "importance": "Correlated columns share their importance.",
    "dependence": "How the model's answer follows each column. This shows no cause.",
}


def explain_into(
    folder: Path, predictor: Predictor, file: Paths | None, in_use: list[Path], run: Path | None
) -> None:
    """The run's page, if there is one, gets the results too."""
    data = predictor.data
    if not predictor.takes_tables:
        raise LitmlpError("explain shuffles a table's columns, and this model's data is no table.")
    if file:
        use_as_test_rows(data, file)
    data.setup("test")
    # With folds, the ensemble has trained on the validation rows.
    split: Split = "test" if len(data.rows["test"]) or data.has_folds else "val"
    if len(data.rows[split]) < 2:
        raise LitmlpError(
            "This run has no held-out rows to explain. Give a labelled file as --input."
        )
    explainer, rows = Explainer(predictor, split), SPLIT_NAMES[split]
    importance, error = explainer.importance(), predictor.task.error.replace("rmse", "RMSE")
    leading = [
        found
        for name in list(importance)[:LEADING_COLUMNS]
        if (found := explainer.dependence(name)).grid
    ]
    names = "importance.csv", "importance.png", "dependence.png"
    refuse_to_overwrite([folder / name for name in names], in_use)
    folder.mkdir(parents=True, exist_ok=True)
    figures = {
        "importance": importance_bars(importance, error, rows),
        "dependence": dependence_panels(leading, predictor.task) if leading else None,
    }
    images = save_figures(figures.items(), folder)
    table = pd.DataFrame(
        [(name, *found) for name, found in importance.items()],
        columns=["column", "rise", "deviation"],
    )
    write_table(table, folder / "importance.csv")

    listed = [[name, *map(number, found)] for name, found in importance.items()][:MOST_LISTED]
    among = f"rows of {data.tested_file}" if file else f"{rows} rows"
    method = f"Each column was shuffled {REPEATS} times among {len(explainer.targets):,} {among}."
    shown = TextTable(["column", f"rise in {error}", "deviation"], listed)
    if run and (page := run / PAGE).exists():
        pictures = (Picture(png, CAPTIONS[name]) for name, png in images.items())
        replace_importance(page, [method, *pictures, Folded("As numbers", shown)])
    print_data_notes(data)
    print_blocks([method, shown])
    console.print(
        f"\nThe whole table, and plots of it and of partial dependence, are in {hints.short(folder)}"
    )
