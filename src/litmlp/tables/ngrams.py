"""Text as numbers: counts of its character n-grams, weighted by TF-IDF and projected to a few.

Characters need no word list or spaces, so this works in any script, and a new string that shares
pieces with known ones lands near them. It is also all that ONNX Runtime can compute.
"""

import base64
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

LONGEST_TEXT = 2000  # characters; the rest of a cell is not read
FEWEST_ROWS = 2  # so that nothing is kept of a string that only one row has
MOST_NGRAMS = 30_000
MOST_CHARACTERS = 6000  # five of them still fit one int64
SAMPLED_CHARACTERS, BLOCK_CHARACTERS = 3_000_000, 1_000_000
MOST_COMPONENTS, ROWS_PER_COMPONENT = 16, 100
# Above this many bits, as in Chinese or Korean, one character says as much as a short word.
BITS_OF_A_SYLLABLE = 6.0
UNKNOWN, SPACE = 0, 1
CURLY = "\N{RIGHT SINGLE QUOTATION MARK}"
SPACES = " \t\n\r\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}"


@dataclass(frozen=True)
class NGrams:
    """The arrays are kept as base64 text, which a checkpoint can hold.

    Args:
        alphabet: The known characters, in lower case. The first has the code 2.
        sizes: How many characters an n-gram may have.
        keys: Each n-gram's character codes, as the digits of one number.
        weights: `(n-grams, 1 + outputs)`: each one's inverse document frequency, and its projection.
    """

    alphabet: str
    sizes: list[int]
    keys: str = ""
    weights: str = ""

    @classmethod
    def fit(cls, texts: Sequence[str], rows: np.ndarray) -> Self | None:
        """From distinct texts and how many rows have each. None if they share nothing."""
        from sklearn.utils.extmath import randomized_svd

        every = 1 + sum(min(len(text), LONGEST_TEXT) for text in texts) // SAMPLED_CHARACTERS
        texts, rows = texts[::every], rows[::every]
        empty = cls(*_alphabet_and_sizes(texts))
        text_of, keys = map(np.concatenate, zip(*empty._occurrences(texts), strict=True))
        places, keys = pd.factorize(keys)
        counts = _counted(text_of, places, (len(texts), len(keys)))
        frequency = rows @ (counts > 0)
        kept = np.lexsort([keys, -frequency])[: min(MOST_NGRAMS, (frequency >= FEWEST_ROWS).sum())]
        if not len(kept):
            return None
        rarity = (1 + np.log((1 + rows.sum()) / (1 + frequency[kept]))).astype(np.float32)
        components = min(
            MOST_COMPONENTS, 2 + rows.sum() // ROWS_PER_COMPONENT, len(kept), len(texts)
        )
        matrix = _tf_idf(counts[:, kept], rarity).astype(np.float32)
        directions = randomized_svd(matrix, components, n_oversamples=6, n_iter=2, random_state=0)[
            2
        ]
        weights = np.column_stack([rarity, directions.T])
        return replace(empty, keys=_packed(keys[kept], "<i8"), weights=_packed(weights, "<f4"))

    def with_outputs(self, projection: np.ndarray) -> Self:
        """With further outputs, whose weights are `(n-grams, outputs)`."""
        return replace(self, weights=_packed(np.hstack([self.table, projection]), "<f4"))

    @cached_property
    def index(self) -> pd.Index:
        return pd.Index(np.frombuffer(base64.b64decode(self.keys), "<i8"))

    @cached_property
    def table(self) -> np.ndarray:
        weights = np.frombuffer(base64.b64decode(self.weights), "<f4")
        return weights.reshape(len(self.index), -1).astype(float)

    @property
    def outputs(self) -> int:
        return self.table.shape[1] - 1

    @property
    def base(self) -> int:
        return len(self.alphabet) + 2

    @cached_property
    def codes(self) -> dict[str, int]:
        """By character, in either case."""
        lower = {character: code for code, character in enumerate(self.alphabet, start=2)}
        upper = {c.upper(): code for c, code in lower.items() if len(c.upper()) == 1}
        curly = {CURLY: lower.get("'", UNKNOWN)}
        return upper | lower | curly | dict.fromkeys(SPACES, SPACE)

    @cached_property
    def _code_of_point(self) -> np.ndarray:
        table = np.full(max(map(ord, self.codes)) + 2, UNKNOWN)
        table[[*map(ord, self.codes)]] = list(self.codes.values())
        return table

    def tf_idf(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """`(texts, n-grams)`. Each row has length 1, or is empty."""
        return sparse.vstack(list(self._tf_idf_blocks(texts)), "csr")

    def project(self, texts: Sequence[str]) -> np.ndarray:
        """`(texts, outputs)`. A text without a known n-gram is missing, which its first output says."""
        found = []
        for block in self._tf_idf_blocks(texts):
            found.append(block @ self._projection)
            found[-1][block.getnnz(axis=1) == 0, 0] = np.nan
        return np.concatenate(found)

    @cached_property
    def _projection(self) -> np.ndarray:
        return np.ascontiguousarray(self.table[:, 1:])

    def _tf_idf_blocks(self, texts: Sequence[str]) -> Iterator[sparse.csr_matrix]:
        lengths = np.minimum([len(text) + 3 for text in texts], LONGEST_TEXT)
        starts = np.unique(lengths.cumsum() // BLOCK_CHARACTERS, return_index=True)[1].tolist()
        for start, stop in zip(starts, [*starts[1:], len(texts)], strict=True):
            text_of, keys = map(
                np.concatenate, zip(*self._occurrences(texts[start:stop]), strict=True)
            )
            places = self.index.get_indexer(pd.Index(keys, copy=False))
            counts = _counted(
                text_of[places >= 0], places[places >= 0], (stop - start, len(self.index))
            )
            yield _tf_idf(counts, self.table[:, 0])

    def _occurrences(self, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each size: the text that each n-gram stands in, and its key."""
        # No n-gram spans the \0 that follows each text.
        padded = [_plain(f" {text} ")[:LONGEST_TEXT] + "\0" for text in texts]
        codes = self._code_of_point.take(_points("".join(padded)), mode="clip")
        text_of = np.arange(len(padded), dtype=np.int32).repeat([len(text) for text in padded])
        # Without those that hold two spaces in a row, spaces around a text make no difference.
        continues = (codes != UNKNOWN) & ((codes != SPACE) | (np.roll(codes, 1) != SPACE))
        keys, is_whole = codes, codes != UNKNOWN
        for size in range(1, max(self.sizes) + 1):
            if size > 1:
                keys = keys[:-1] * self.base + codes[size - 1 :]
                is_whole = is_whole[:-1] & continues[size - 1 :]
            if size in self.sizes:
                kept = is_whole & (keys != SPACE)
                yield text_of[: len(keys)][kept], keys[kept]


def _plain(text: str) -> str:
    """Whichever system has saved it."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace(CURLY, "'")


def _points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "replace"), "<u4")


def _alphabet_and_sizes(texts: Sequence[str]) -> tuple[str, list[int]]:
    counts = np.bincount(
        _points(_plain("".join(text[:LONGEST_TEXT] for text in texts)).lower()), minlength=2
    )
    counts[[point for point in map(ord, SPACES + "\0\2\3") if point < len(counts)]] = 0
    commonest = np.argsort(-counts, kind="stable")[: min(MOST_CHARACTERS, (counts > 0).sum())]
    shares = counts[commonest] / max(int(counts.sum()), 1)
    sizes = [1, 2, 3] if -(shares * np.log2(shares)).sum() > BITS_OF_A_SYLLABLE else [3, 4, 5]
    return "".join(map(chr, np.sort(commonest))), sizes


def _counted(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), shape)  # which adds repeats up


def _tf_idf(counts: sparse.csr_matrix, rarity: np.ndarray) -> sparse.csr_matrix:
    counts.data = np.log1p(counts.data) * rarity[counts.indices]
    row_of = np.arange(counts.shape[0]).repeat(np.diff(counts.indptr))
    counts.data /= np.sqrt(np.bincount(row_of, counts.data**2))[row_of]
    return counts


def _packed(values: np.ndarray, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
