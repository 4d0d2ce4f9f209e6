"""Regular expressions over many texts at once, by Arrow."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pd.StringDtype("pyarrow")
EMPTY = pa.scalar("", pa.large_string())


def as_array(texts: Iterable[str]) -> pa.Array:
    array = pa.array(texts, pa.large_string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def as_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def contains(texts: pa.Array, pattern: str) -> np.ndarray:
    return as_numpy(pc.match_substring_regex(texts, pattern).fill_null(False))


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Which texts fit the pattern from start to end."""
    return contains(texts, f"^(?:{pattern})$")


def among(texts: pa.Array, choices: Iterable[str]) -> np.ndarray:
    return as_numpy(pc.is_in(texts, as_array(list(choices))))


def only(texts: pa.Array, kept: np.ndarray) -> pa.Array:
    """The others become empty."""
    return pc.if_else(kept, texts, EMPTY)


def rewritten(texts: pa.Array, pattern: str, replacement: str) -> pa.Array:
    if not contains(texts, pattern).any():  # looking costs less than replacing
        return texts
    return pc.replace_substring_regex(texts, pattern, replacement)


def groups(texts: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Each named group of the pattern. They are empty for a text that does not fit."""
    found = pc.extract_regex(texts, pattern)
    return {field.name: pc.struct_field(found, field.name).fill_null("") for field in found.type}


def joined(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, EMPTY)


def floats(texts: pa.Array) -> np.ndarray:
    """Of numbers as a program writes them. An empty text is NaN."""
    return as_numpy(pc.cast(pc.if_else(pc.equal(texts, ""), None, texts), pa.float64()))


def normalised(texts: pa.Array) -> pa.Array:
    """Wide digits, curly apostrophes and the like, in their plain forms."""
    if pc.all(pc.string_is_ascii(texts)).as_py() is not False:
        return texts
    plain = as_array(pd.Series(as_numpy(texts), dtype=object).str.normalize("NFKC"))
    return pc.replace_substring(plain, "\N{RIGHT SINGLE QUOTATION MARK}", "'")
