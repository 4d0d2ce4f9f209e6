"""The second pass, which writes prepared rows into the cache, and reading them back in any order.

A row is its features, targets and weight as floats. A shard is a run of rows from one piece that
are of the same split or fold, in a random order.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from litmlp.data.streaming.cache import Cache, Facts
from litmlp.data.streaming.pieces import Piece
from litmlp.errors import LitmlpError
from litmlp.files import open_atomically

SHARD_BYTES = 2**25
BLOCK_BYTES, MOST_BLOCKS = 2**16, 10**6  # a block is what is read at once

Prepared = tuple[np.ndarray, np.ndarray]  # rows, and the place of each


def write_shards(parts: Iterable[Prepared], path: Path) -> list[tuple[int, int]]:
    """Returns each shard's place and length."""
    shards, random = [], np.random.default_rng(0)
    with open_atomically(path) as file:
        for rows, places in _gathered(parts):
            for place in np.unique(places).tolist():
                chosen = random.permutation(np.flatnonzero(places == place))
                file.write(rows.take(chosen, axis=0).data)
                shards.append((place, len(chosen)))
    return shards


def _gathered(parts: Iterable[Prepared]) -> Iterator[Prepared]:
    waiting: list[Prepared] = []
    for part in chain(parts, [None]):
        waiting += [part] if part else []
        if waiting and (not part or sum(rows.nbytes for rows, _ in waiting) >= SHARD_BYTES):
            rows, places = map(np.concatenate, zip(*waiting, strict=True))
            waiting.clear()
            yield rows, places


class Shards:
    """All the prepared rows of a table. `facts` has what `write_shards` returned for each piece."""

    def __init__(
        self, cache: Cache, pieces: Sequence[Piece], facts: Sequence[Facts], row: np.dtype
    ) -> None:
        self.cache, self.pieces, self.row = cache, pieces, row
        self.bytes = sum(each["bytes"] for each in facts)
        self.notes, self.rows, self.weights = (
            sum((Counter(each[name]) for each in facts), Counter[str]())
            for name in ("notes", "rows", "weights")
        )
        self.block_rows = max(1, max(BLOCK_BYTES, self.bytes // MOST_BLOCKS) // row.itemsize)
        blocks = [np.empty((4, 0), dtype=np.int64)]
        for number, each in enumerate(facts):
            done = 0
            for place, length in each["shards"]:
                starts = np.arange(done, done := done + length, self.block_rows)
                lengths = np.diff(starts, append=done)
                blocks.append(np.stack(np.broadcast_arrays(place, number, starts, lengths)))
        self.places, self.piece_numbers, self.starts, self.lengths = np.hstack(blocks)

    def read(self, orders: Sequence[np.ndarray], start: int, stop: int) -> np.ndarray:
        """That stretch of the rows of each order of blocks, one after the other."""
        rows = np.empty(len(orders) * (stop - start), self.row)
        free, size = rows.data.cast("B"), self.row.itemsize
        by_piece: dict[int, list[tuple[memoryview, int]]] = {}
        for blocks in orders:
            for number, first, length in self._stretches(blocks, start, stop - start):
                by_piece.setdefault(number, []).append((free[: length * size], first * size))
                free = free[length * size :]
        for number, stretches in by_piece.items():
            self._fill(number, stretches)
        return rows

    def _stretches(
        self, blocks: np.ndarray, start: int, count: int
    ) -> Iterator[tuple[int, int, int]]:
        """A piece, a row in it and a length. The blocks begin again once they have run out."""
        ends = self.lengths[blocks].cumsum()
        place = int(ends.searchsorted(start % ends[-1], side="right"))
        skipped = start % ends[-1] - ends[place] + self.lengths[blocks[place]]
        while count:
            block = blocks[place % len(blocks)]
            length = min(self.lengths[block] - skipped, count)
            yield self.piece_numbers[block], self.starts[block] + skipped, length
            count, place, skipped = count - length, place + 1, 0

    def _fill(self, number: int, stretches: list[tuple[memoryview, int]]) -> None:
        # Not through a memory map, which kills the process if its file is cut short.
        self.pieces[number].check()
        path = self.cache.file(number)
        with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            if all(os.preadv(file.fileno(), [to], at) == len(to) for to, at in stretches):
                return
        raise LitmlpError(
            f"The cache's {path} has vanished or been cut short. --resume prepares it again."
        )


def mixed(blocks: np.ndarray, strata: int, random: np.random.Generator) -> np.ndarray:
    """A random order in which any `strata` blocks in a row come from all over the table.

    So files that are sorted, by the target or by time, still give batches like the whole.
    """
    strata = min(strata, len(blocks))
    rounds = -(-len(blocks) // strata)
    grid = np.arange(strata * rounds).reshape(strata, rounds)
    places = random.permuted(random.permutation(grid), axis=1).T.ravel()
    return blocks[places[places < len(blocks)]]
