"""The user's own table."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeGuard

import numpy as np
import pandas as pd
import pooch

from litmlp.data.source import Source
from litmlp.data.streaming.loaders import StreamedDataModule
from litmlp.data.streaming.pieces import pieces_of, row_ids
from litmlp.data.streaming.stream import Stream
from litmlp.errors import ColumnsLeftOutWarning, LitmlpError
from litmlp.tables import Notes, ReadOptions, Scaling, Stated, Target, find_columns
from litmlp.tables.columns import Kind, LeftOut
from litmlp.tables.distinct import GAP_WORDS
from litmlp.tables.files import TableFile, absolute, all_named, existing_files, find_files
from litmlp.tables.kinds import kind_of
from litmlp.tables.labels import Vocabulary
from litmlp.tables.names import column_name
from litmlp.tables.numbers import guess_numbers
from litmlp.tables.target_kind import are_regressions, class_gaps, count_missing, has_target
from litmlp.tables.weights import have_weight

FILE_FLAGS = ("path", "val_path", "test_path")
FORMATS_BY_READ_OPTION = {
    "separator": "text files",
    "encoding": "text files",
    "sheet": "workbooks",
    "header": "text files and workbooks",
}


class Table(StreamedDataModule):
    """Any table in files. A column is given by its name or, without a header, its number from 0.

    Args:
        path: A CSV, TSV, xlsx or Parquet file, or a folder, a glob or a list of them. Text may be
            gzipped.
        target: The column to predict, or several: all numbers, or all of two classes.
        task: By default, text and up to 10 whole numbers are classes, and others a regression.
        log_target: Whether to train on the target's logarithm, as suits a skewed amount.
        weight: A column that says how much each row counts, in training and in the scores.
        drop: Columns to leave out.
        kinds: Kinds for columns that were guessed wrongly, such as `{zip: category}`.
        time: A column of dates or numbers. The latest rows then test, and validation looks forward.
        auto_group: Whether copies of a row, and rows of one recurring identifier, stay together in
            every split and fold. If not, such an identifier is a feature.
        val_path: A file of validation rows, in place of folds.
        test_path: A file of test rows, in place of `test_size`.
        separator: The character between cells.
        encoding: Such as utf-8 or cp1252.
        sheet: A workbook's sheet. By default, the largest.
        header: The header's line, counted from 1, or 0 for a file without one.
        missing: Further values that mean "missing", such as `[-200]`.
        gap_words: Whether words like NA, ? and - may mean "missing". If not, they are labels.
        decimal: The decimal mark, for numbers like 1,234.
        day_first: Whether 01/02/2024 is the first of February.
        stream_above: A table of more megabytes than this, unpacked, is streamed from disk.
        cache_dir: Where a streamed table's prepared rows are kept. By default, the user's cache.
    """

    def __init__(
        self,
        *,
        path: str | list[str] | None = None,
        target: str | int | list[str | int] | None = None,
        task: Literal["auto", "classification", "binary", "multiclass", "regression"] = "auto",
        log_target: bool = False,
        weight: str | int | None = None,
        drop: list[str | int] | None = None,
        kinds: dict[str, Kind] | None = None,
        time: str | int | None = None,
        auto_group: bool = True,
        val_path: str | list[str] | None = None,
        test_path: str | list[str] | None = None,
        separator: str | None = None,
        encoding: str | None = None,
        sheet: str | int | None = None,
        header: int | None = None,
        missing: list[str | float] | None = None,
        gap_words: bool = True,
        decimal: Literal[".", ","] | None = None,
        day_first: bool | None = None,
        stream_above: float = 400,
        cache_dir: str | None = None,
        batch_size: int | Literal["auto"] | None = "auto",
        folds: int | Literal["auto"] = "auto",
        scaling: Scaling = "robust",
        **kwargs: Any,
    ) -> None:
        self._requested_folds = folds
        folds = 1 if val_path else folds
        super().__init__(batch_size=batch_size, folds=folds, scaling=scaling, **kwargs)
        self.path, self.val_path, self.test_path = (
            absolute(paths) if paths else None for paths in (path, val_path, test_path)
        )
        self.stream_above, self.cache_dir = stream_above, cache_dir and str(absolute(cache_dir))
        self.target, self.task, self.drop, self.kinds, self.time = target, task, drop, kinds, time
        self.separator, self.encoding, self.sheet, self.header = separator, encoding, sheet, header
        self.missing, self.gap_words, self.auto_group = missing, gap_words, auto_group
        self.decimal, self.day_first = decimal, day_first
        self.log_target, self.weight = log_target, weight
        self.stated = Stated(decimal, day_first, gap_words)
        self.frame: pd.DataFrame | None = None  # from Python, in place of a file

    def read_options(self, expected: list[str]) -> ReadOptions:
        missing = [
            f"{value:.15g}" if isinstance(value, float) else str(value)
            for value in self.missing or ()
        ]
        sheet = None if self.sheet is None else str(self.sheet)
        return ReadOptions(self.separator, self.encoding, sheet, self.header, missing, (), expected)

    @property
    def has_weights(self) -> bool:
        return self.weight is not None  # known before the table is read

    @property
    def files(self) -> list[Path]:
        return [file for flag in FILE_FLAGS for file in existing_files(getattr(self, flag) or [])]

    def validate_arguments(self) -> None:
        super().validate_arguments()
        if self.val_path and self._requested_folds not in ("auto", 1):
            raise LitmlpError(
                f"--data.folds {self._requested_folds} has no effect, since --data.val_path gives "
                "the validation rows. Remove one of the two."
            )
        for split in "val", "test":
            size = getattr(self, f"{split}_size")
            default = self.get_default(f"{split}_size")
            if getattr(self, f"{split}_path") and size not in (0, default):
                raise LitmlpError(
                    f"--data.{split}_size {size} has no effect, since --data.{split}_path gives "
                    f"those rows. Remove the path, or leave --data.{split}_size at {default}."
                )
        for name in self.stated_kinds:
            if name in self.known_in_training:
                raise LitmlpError(
                    f"--data.kinds has no effect on {name}, which is the target or the weight. "
                    "Remove it there. For a target, use --data.task."
                )
        self._validate_read_options()

    def _validate_read_options(self) -> None:
        """Raise if an option belongs to a file format that none of the files has."""
        _ = self.table
        readings = [reading for source in self._sources.values() for reading in source.readings]
        used_options = {name for reading in readings for name in reading["options"]}
        for name, formats in FORMATS_BY_READ_OPTION.items():
            if readings and getattr(self, name) is not None and name not in used_options:
                raise LitmlpError(
                    f"--data.{name} applies only to {formats}, and the table has none. Remove it."
                )

    # From the files to one table.

    @cached_property
    def _files(self) -> dict[str, list[TableFile]]:
        if not self._named_targets or (self.path is None and self.frame is None):
            raise LitmlpError(
                "Name the file with --data.path, and its column to predict with --data.target."
            )
        self.listing_notes = notes = Notes()
        named = {flag: paths for flag in FILE_FLAGS if (paths := getattr(self, flag))}
        files = {flag: find_files(paths, f"--data.{flag}", notes) for flag, paths in named.items()}
        return all_named(files) if any(each[0].name for each in files.values()) else files

    @cached_property
    def stream(self) -> Stream | None:  # type: ignore[override]
        """A checkpoint's table is read in the way that it was trained."""
        if self.frame is not None or (self.stored_state and "row_keys" not in self.stored_state):
            return None
        if type(self).load is not Table.load:  # which would change only the sample's rows
            return None
        options = self.read_options([*map(str, self._named_targets)])
        return self.stream_of(self._files, options, always=bool(self.stored_state))

    def stream_of(
        self, files: dict[str, list[TableFile]], options: ReadOptions, *, always: bool = False
    ) -> Stream | None:
        pieces = pieces_of(files)
        if not always and sum(piece.size for piece in pieces) <= self.stream_above * 10**6:
            return None

        def start() -> float:
            return self.trainer.global_rank / self.trainer.world_size if self.trainer else 0

        root = Path(self.cache_dir or pooch.os_cache("litmlp") / "streamed")
        targets = self._named_targets if "path" in files else [x.name for x in self.outcome.parts]
        return Stream(pieces, options, targets, root, start)

    def load(self) -> pd.DataFrame:
        self._sources: dict[str, Source] = {}
        for flag in dict.fromkeys(["path", *self._files]):
            self._sources[flag] = self._read(flag)
        self.notes.update(self.listing_notes)
        main = self._sources["path"].table
        names = [column_name(main, name) for name in self._named_targets]
        self.target_column = names[0] if len(names) == 1 else names
        self.weight_column = None if self.weight is None else column_name(main, self.weight)
        if len({*self.known_in_training}) < len(self.known_in_training):
            raise LitmlpError("--data.target and --data.weight name a column twice. Name it once.")
        self.dropped_columns = tuple(column_name(main, name) for name in self.drop or ())
        self._judge_targets([main[name] for name in names])
        for source in self._sources.values():
            named = find_columns(source.table, main.columns)[main.columns]
            counts = self.counted_rows(named, self.notes)
            if self._is_regression and source.is_added is not None:
                counts &= ~source.is_added
            source.keep(named, counts)
        sources = self._sources.values()
        self.row_numbers = np.concatenate([source.rows for source in sources])
        self.sample_ids = np.concatenate([row_ids(x.file_of_row, x.rows) for x in sources])
        frame = pd.concat([source.table for source in sources])
        frame.attrs = main.attrs | {"sampled_share": self.sampled_share}
        return frame

    @property
    def _named_targets(self) -> list[str | int]:
        target = self.target
        return [] if target is None else [*target] if isinstance(target, list | tuple) else [target]

    def _read(self, flag: str) -> Source:
        if self.stream:
            return self.stream.sample(flag)
        if flag == "path" and self.frame is not None:
            return Source.of(self.frame)
        options, stored = self.read_options([*map(str, self._named_targets)]), self.stored_state
        columns = options.expected if flag == "path" else [*self._sources["path"].table.columns]
        return Source.read(self._files[flag], options, stored.get("files", []), columns, self.notes)

    def _judge_targets(self, targets: list[pd.Series]) -> None:
        if self.is_prepared:  # by a checkpoint, whose reading stands
            self._is_regression = not self.outcome.parts[0].labels
            self._gaps = {part.name: part.gaps for part in self.outcome.parts}
            return
        task = "regression" if self.log_target and self.task == "auto" else self.task
        self._is_regression = are_regressions(targets, task, self.stated)
        classes = [] if self._is_regression else targets
        self._gaps = {str(cells.name): class_gaps(cells, self.stated) for cells in classes}

    def target_gaps(self, name: str) -> Sequence[str]:
        return self._gaps.get(name, GAP_WORDS)

    def counted_rows(
        self, frame: pd.DataFrame, notes: Notes, *, is_part: bool = False
    ) -> np.ndarray:
        if self.is_prepared:
            known = [self._was_used(part, frame[part.name]) for part in self.outcome.parts]
        else:
            known = [
                has_target(frame[name], self._is_regression, self.target_gaps(name))
                for name in self.target_columns
            ]
        if not (counts := np.any(known, axis=0)).any() and not is_part:
            raise LitmlpError(f"The target {self.outcome.name} has no values. Check --data.path.")
        count_missing(frame[self.target_columns[0]][~counts], notes)
        if (name := self.weight_column) and counts.any():
            counts[counts] = have_weight(frame[counts], name, self.stated, notes, is_part=is_part)
        return counts

    def _was_used(self, target: Target, cells: pd.Series) -> np.ndarray:
        """In the table that a checkpoint was trained on, every row that counted has a class."""
        is_original = self.expected_fingerprint is not None and bool(target.labels)
        return ~target.is_missing(cells) & (
            not is_original or target.vocabulary.look_up(cells) >= 0
        )

    @property
    def parts(self) -> list[pd.DataFrame]:
        _ = self.table
        return [part for source in self._sources.values() for part in source.parts]

    @property
    def main_rows(self) -> pd.DataFrame:  # type: ignore[override]
        _ = self.table
        return self._sources["path"].table

    @property
    def rows_by_file(self) -> dict[str, np.ndarray]:  # type: ignore[override]
        rows = np.arange(len(self.table))
        ends = np.cumsum([len(source.table) for source in self._sources.values()])
        return dict(zip(self._sources, np.split(rows, ends[:-1]), strict=True))

    @property
    def regression(self) -> bool:  # type: ignore[override]
        _ = self.table
        return self._is_regression

    # What each column is.

    def column_kinds(self, frame: pd.DataFrame) -> dict[str, Kind | LeftOut]:
        kinds: dict[str, Kind | LeftOut] = dict(self.stated_kinds)
        if (group := self.group_column) is not None:
            kinds.setdefault(group, LeftOut(group, "identifier", "no test row shares its values"))
        for name in self.recurring if self.time is not None or not self.auto_group else ():
            if self.time is None or self.recurs_later(name):
                kinds.setdefault(name, "category")
        target = self.target_numbers[self.fitting_rows]
        return {
            str(name): kinds.get(str(name)) or kind_of(cells, target, self.stated)
            for name, cells in frame.items()
        }

    @property
    def stated_kinds(self) -> dict[str, Kind]:  # type: ignore[override]
        return {column_name(self.table, name): kind for name, kind in (self.kinds or {}).items()}

    @cached_property
    def target_numbers(self) -> np.ndarray:  # type: ignore[override]
        """Of the first target, if there are several."""
        cells = self.table[self.target_columns[0]]
        if self.regression:
            return guess_numbers(cells)[0]
        return Vocabulary.fit(cells, self.target_gaps(str(cells.name))).sorted_codes(cells)

    # Lightning's hooks.

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if not self.stored_state and self.task in ("binary", "multiclass"):
            for target in self.outcome.parts:
                if target.task != self.task:
                    raise LitmlpError(
                        f"--data.task {self.task} does not suit {target.name}, which has "
                        f"{len(target.labels)} classes. Use --data.task classification."
                    )
        left_out = (
            c for c in self.preparation.schema.left_out if c.kind not in ("dropped", "weight")
        )
        if stage == "fit" and (listed := "; ".join(f"{c.name} ({c.reason})" for c in left_out)):
            message = f"These columns are left out: {listed}. To use one, name it in `kinds`."
            warnings.warn(message, ColumnsLeftOutWarning, stacklevel=1)

    def describe_rows(self) -> dict[str, Any]:
        state = super().describe_rows()
        sources = () if self.stream else self._sources.values()
        return state | {"files": [each for source in sources for each in source.as_dicts()]}


def is_streamed(data: object) -> TypeGuard[Table]:
    return isinstance(data, Table) and data.stream is not None
