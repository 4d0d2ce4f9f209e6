"""The first pass over a streamed table, which draws the sample that stands for it in memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from litmlp.data.source import Source
from litmlp.data.streaming.cache import Cache, Facts
from litmlp.data.streaming.keys import uniform
from litmlp.data.streaming.pieces import Piece, row_ids
from litmlp.tables import Notes, ReadOptions, find_columns, write_table
from litmlp.tables.distinct import Distinct
from litmlp.tables.joining import Header, joined
from litmlp.tables.layout import no_rows
from litmlp.tables.limits import MOST
from litmlp.tables.names import column_name
from litmlp.tables.reading import read_records

# A checkpoint's split is that of its sample, so a change to these needs a migration.
SAMPLE_ROWS, SAMPLE_BYTES = 200_000, 50 * 10**6  # at most, for each flag's files
ROWS_OF_EACH_CLASS = 5
RECORD, INDEX = "\x1frecord", "\x1findex"  # further columns of a cached sample
SAMPLING_SEED = -1  # which no split has


class Stream:
    """Reads a table's pieces, with the columns of its first file.

    Args:
        start: Where this process begins its work, as a share of the pieces.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        options: ReadOptions,
        targets: Sequence[str | int],
        cache_root: Path,
        start: Callable[[], float],
    ) -> None:
        self.pieces, self.options, self.targets = pieces, options, targets
        self.cache_root, self.start = cache_root, start

    def cache(self, key: object, suffix: str = ".parquet") -> Cache:
        files = [(p.flag, p.file.path.absolute(), p.file.name, p.state) for p in self.pieces]
        return Cache(self.cache_root, [files, asdict(self.options), key], suffix)

    def of(self, flag: str) -> list[Piece]:
        return [piece for piece in self.pieces if piece.flag == flag]

    @cached_property
    def headers(self) -> dict[str, Header]:
        def find(flag: str, _: Path) -> Facts:
            options = self.options if flag == flags[0] else replace(self.options, expected=names)
            for piece in self.of(flag):
                for frame, _records in piece.parts(options, Notes()):
                    header = Header.of(frame, piece.file)
                    header.conform(frame, piece.file)
                    return asdict(header)
            raise no_rows(self.of(flag)[0].file.path)

        flags, headers, names = [*dict.fromkeys(p.flag for p in self.pieces)], {}, list[str]()
        for flag in flags:
            (found,) = self.cache(["header", flag]).results([flag], find, "Reading")
            headers[flag], names = Header(found["file"], found["kinds"]), names or [*found["kinds"]]
        return headers

    @property
    def columns(self) -> list[str]:
        return [*next(iter(self.headers.values())).kinds]

    def parts(self, piece: Piece, notes: Notes) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
        """As `Piece.parts`, with the table's own names for its columns."""
        is_first_flag = piece.flag == self.pieces[0].flag
        options = self.options if is_first_flag else replace(self.options, expected=self.columns)
        for frame, records in piece.parts(options, notes):
            frame = self.headers[piece.flag].conform(frame, piece.file)
            yield find_columns(frame, self.columns), records

    # The sample.

    @cached_property
    def _samples(self) -> Cache:
        return self.cache(["sample", self.targets, SAMPLE_BYTES])

    @cached_property
    def _surveys(self) -> list[Facts]:
        _ = self.headers
        return self._samples.results(self.pieces, self._survey, "Sampling", start=self.start())

    @property
    def checksums(self) -> list[str]:
        return [survey["checksum"] for survey in self._surveys]

    def rows(self, flag: str) -> int:
        surveys = zip(self.pieces, self._surveys, strict=True)
        return sum(survey["rows"] for piece, survey in surveys if piece.flag == flag)

    def sampled_share(self, flag: str) -> float:
        return min(self._share_by_size[flag], SAMPLE_ROWS / max(self.rows(flag), 1))

    @cached_property
    def _share_by_size(self) -> dict[str, float]:
        sizes = {flag: sum(piece.size for piece in self.of(flag)) for flag in self.headers}
        return {flag: min(1, SAMPLE_BYTES / max(size, 1)) for flag, size in sizes.items()}

    def _survey(self, piece: Piece, output: Path) -> Facts:
        kept, rows, classes = [], 0, FirstOfEachClass(self._target_names)
        for frame, records in self.parts(piece, Notes()):
            is_drawn = _draws(piece, records) < self._share_by_size[piece.flag]
            chosen = is_drawn | classes.among(frame)
            kept.append(frame[chosen].assign(**{RECORD: records[chosen]}))
            rows += len(frame)
        facts = {"rows": rows, "checksum": piece.checksum(), "options": {}}
        if kept and len(sample := joined(kept)):
            write_table(sample.assign(**{INDEX: sample.index}), output)
            facts |= {"options": sample.attrs, "index": sample.index.name}
            facts["categories"] = [*sample.select_dtypes("category")]
        return facts

    @cached_property
    def _target_names(self) -> list[str]:
        header = pd.DataFrame(columns=pd.Index(self.columns))
        return [column_name(header, name) for name in self.targets]

    def sample(self, flag: str) -> Source:
        """Rows from all over those files, in their order, with a few of every class."""
        tables, arrays, readings = [], [], {}
        share, classes = self.sampled_share(flag), FirstOfEachClass(self._target_names)
        for number, (piece, survey) in enumerate(zip(self.pieces, self._surveys, strict=True)):
            if piece.flag != flag:
                continue
            readings[piece.file_number] = {"options": survey["options"]}
            if not survey["bytes"]:
                continue
            table = read_records(
                self._samples.file(number), ReadOptions(expected=self.columns), Notes()
            )
            records = table.pop(RECORD).to_numpy(np.int64)
            table.index = pd.Index(table.pop(INDEX).to_numpy(np.int64), name=survey["index"])
            table = table.astype(dict.fromkeys(survey["categories"], "category"))
            table.attrs = survey["options"]
            is_drawn = _draws(piece, records) < share
            chosen = is_drawn | classes.among(table)
            tables.append(piece.file.located(self.headers[flag].conform(table, piece.file)[chosen]))
            arrays.append(
                np.stack([records, np.full_like(records, piece.file_number), is_drawn])[:, chosen]
            )
        records, files, is_drawn = np.hstack(arrays)
        return Source(joined(tables), records, files, [*readings.values()], is_drawn == 0)


def _draws(piece: Piece, records: np.ndarray) -> np.ndarray:
    return uniform(row_ids(piece.file_number, records), SAMPLING_SEED)


class FirstOfEachClass:
    """Finds the first few rows of each value of the targets, as long as those could be classes."""

    def __init__(self, targets: Sequence[str]) -> None:
        self.seen = {name: Counter[str]() for name in targets}

    def among(self, frame: pd.DataFrame) -> np.ndarray:
        chosen = np.zeros(len(frame), dtype=bool)
        for name, seen in [*self.seen.items()]:
            if max(len(seen), frame[name].nunique()) > 2 * MOST["classes"]:  # room for misspellings
                del self.seen[name]
                continue
            values = Distinct.of(frame[name])
            texts = values.texts.to_pylist()
            before = np.array([seen[text] for text in texts])[values.codes]
            if len(rows := np.flatnonzero(before < ROWS_OF_EACH_CLASS)):
                earlier = pd.Series(rows).groupby(values.codes[rows]).cumcount().to_numpy()
                chosen[rows] |= before[rows] + earlier < ROWS_OF_EACH_CLASS
            seen.update(dict(zip(texts, values.rows.tolist(), strict=True)))
        return chosen
