"""From logits to a table of predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from litmlp.data import TabularDataModule
from litmlp.tables import Schema, find_columns
from litmlp.tables.names import file_name, plain_name, unused_name
from litmlp.tasks import Evaluation, Task


def prediction_table(
    schema: Schema,
    task: Task,
    frame: pd.DataFrame,
    logits: torch.Tensor,
    *,
    row_numbers: np.ndarray,
    probabilities: bool = True,
    keep: Sequence[str] = (),
    typed: bool = False,
) -> pd.DataFrame:
    """For each row: its ids or place, the prediction, the probabilities and the kept columns.

    Args:
        typed: Whether labels have the target's type, and not its spelling.
    """
    names = [target.name for target in task.outcome.parts]
    predicted = task.columns(task.decode(logits), typed=typed)
    if task.outcome.parts[0].labels and not probabilities:
        predicted = {name: predicted[name] for name in names}
    return add_input_columns(schema, names, frame, predicted, row_numbers=row_numbers, keep=keep)


def add_input_columns(
    schema: Schema,
    names: Sequence[str],
    frame: pd.DataFrame,
    predicted: Mapping[str, Any] | pd.DataFrame,
    *,
    row_numbers: np.ndarray,
    keep: Sequence[str] = (),
) -> pd.DataFrame:
    """Return the `predicted` columns between the ids and the kept columns of `frame`.

    Args:
        names: The names of the targets.
    """
    place: dict[str, Any] = (
        {"file": frame.index.get_level_values(0).array} if file_name(frame) else {}
    )
    place["row"] = row_numbers
    frame = find_columns(frame, [], [*schema.identifiers, *names]).reset_index(drop=True)
    columns: dict[str, Any] = {each: frame[each] for each in schema.identifiers if each in frame}
    columns = columns or {k + " number" * (k in names): each for k, each in place.items()}
    for name, values in predicted.items():
        columns[unused_name(str(name), columns)] = values
    targets = {plain_name(name): name for name in names}
    for kept in frame.columns if list(keep) == ["all"] else keep:
        cells = find_columns(frame, [kept])[kept]
        if name := targets.get(plain_name(kept), ""):
            columns[unused_name(f"{name}_actual", columns)] = cells
        elif kept not in schema.identifiers:
            columns[f"{kept}_input" if kept in columns else kept] = cells
    return pd.DataFrame(columns)


def out_of_fold_table(data: TabularDataModule, evaluation: Evaluation) -> pd.DataFrame:
    assert data.fold_of_row is not None
    positions = evaluation.rows.numpy()
    rows = data.rows["val"][positions]
    table = prediction_table(
        data.preparation.schema,
        evaluation.task,
        data.table.iloc[rows],
        evaluation.logits,
        row_numbers=data.row_numbers[rows],
        keep=[target.name for target in data.outcome.parts],
    )
    return table.assign(fold=data.fold_of_row[positions])
