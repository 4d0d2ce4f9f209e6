"""Scoring a trained model on labelled files that it has never seen."""

from contextlib import suppress

import numpy as np

from litmlp.data.base import TabularDataModule
from litmlp.data.overlap import sample_of, seen_before
from litmlp.data.source import Source
from litmlp.data.table import Table
from litmlp.errors import LitmlpError
from litmlp.tables import NewRows, find_columns
from litmlp.tables.files import Paths, find_files, name_of
from litmlp.tables.target_kind import count_missing
from litmlp.tables.weights import have_weight, parse_weights


def use_as_test_rows(data: TabularDataModule, paths: Paths) -> None:
    """Make the files' rows the test rows, and the only ones."""
    targets, schema, name = data.outcome.parts, data.preparation.schema, name_of(paths)
    names, trained = [target.name for target in targets], None
    with suppress(LitmlpError, OSError):
        if data.sampled_share == 1:  # a sample cannot show that a row is new
            data.setup("test")
            tracked = data.tracked_column
            trained = sample_of(data, data.fitting_rows, tracked)
    data.notes.clear()  # those were about the training file

    weight = schema.weight
    frame = find_columns(_read(data, paths, names).table, names, [weight] if weight else [])
    is_missing = np.all([target.is_missing(frame[target.name]) for target in targets], axis=0)
    if is_missing.all():
        raise LitmlpError(
            f"{name} has no values of {data.outcome.name}. Use predict for such a file."
        )
    count_missing(frame[names[0]][is_missing], data.notes)

    new, none, table = NewRows(schema, data.stated, data.notes), np.arange(0), frame[~is_missing]
    data.target_column, data.weight_column = names, weight if weight in table else None
    data.row_weights, data.stated = None, new.stated
    if data.weight_column:
        table = table[have_weight(table, data.weight_column, new.stated, data.notes)]
        data.row_weights = parse_weights(table, data.weight_column, new.stated)
    data.table, data.cells, data.checks = table, new.parse(table), new.checks()
    if weight and not data.weight_column:
        data.checks.append(f"{name} has no column {weight}, so all its rows count alike.")
    data.encoded_target = data.preparation.targets(table, new.stated)
    data.rows = {"train": none, "val": none, "test": np.arange(len(table))}
    data.group_column = data.groups = data.units = None
    data.expected_fingerprint = data.fold_of_row = None
    data.overlap = None
    if trained and data.sampled_share == 1:
        data.overlap = seen_before(trained, sample_of(data, data.rows["test"], tracked))
    data.tested_file = name


def _read(data: TabularDataModule, paths: Paths, targets: list[str]) -> Source:
    """All the rows or, if a `Table` would stream as many, a sample."""
    files = find_files(paths, "--input", data.notes)
    options = data.read_options([*targets, *data.preparation.schema.inputs])
    if isinstance(data, Table):
        data.stream = data.stream_of({"test_path": files}, options)
        data.listing_notes = data.notes.copy()
        if data.stream:
            return data.stream.sample("test_path")
    return Source.read(files, options, [], options.expected, data.notes)
