"""Cells as numbers: decimal commas, thousands separators, currencies and units."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from litmlp.errors import LitmlpError
from litmlp.tables.distinct import GAP_WORDS, Distinct, Percentage, declared_kind
from litmlp.tables.options import Mark
from litmlp.tables.texts import (
    TEXT,
    among,
    as_array,
    as_numpy,
    contains,
    floats,
    groups,
    joined,
    matches,
    normalised,
    only,
    rewritten,
)
from litmlp.tables.units import fit_units, unit_key

FIRST_CELLS = 50
LONGEST_UNIT = 9
CURRENCY_CODE = r"USD|EUR|GBP|CHF|INR|JPY"
NUMBER = (
    rf"^'?(?P<sign>[-+(]?) ?(?P<currency>[A-Z]{{0,2}}\p{{Sc}}|{CURRENCY_CODE}|Rs\.?)? ?"
    r"(?P<late_sign>-?)(?P<digits>[\d.,' ]*\d\.?)(?P<exponent>[eE][-+]?\d+)?(?P<closing>[-)]?)"
    rf"(?P<unit> ?%| ?[\pL°/]+?[23]?)??(?: ?(?P<late_currency>\p{{Sc}}|{CURRENCY_CODE}))?$"
)


def _spelt(thousands: str, decimal: str) -> str:
    in_groups = rf"[1-9]\d{{0,2}}([{thousands} ']\d{{2,3}})*[{thousands} ']\d{{3}}"
    return rf"(\d+|{in_groups})([{decimal}]\d*)?|[{decimal}]\d+"


class Written:
    """The parts of texts like `-$1,234.5k`. All are empty for a text that is no such thing."""

    def __init__(self, texts: pa.Array) -> None:
        minus = "[\N{MINUS SIGN}\N{EN DASH}]"
        parts = groups(rewritten(normalised(texts), minus, "-"), NUMBER)
        signs = joined(parts["sign"], parts["late_sign"], parts["closing"])
        # Not as a count in the pattern, which would take Arrow 10 ms to compile in every call.
        is_short = as_numpy(pc.utf8_length(parts["unit"])) <= 1 + LONGEST_UNIT
        self.digits = only(parts["digits"], is_short & among(signs, ["", "+", "-", "()"]))
        self.exponent, self.unit = parts["exponent"], parts["unit"]
        self.currency = joined(parts["currency"], parts["late_currency"])
        self.is_negative = among(signs, ["-", "()"])
        # Whether the digits make sense with that decimal mark. 1,234 does with either.
        self.by_point = matches(self.digits, _spelt(",", "."))
        self.by_comma = matches(self.digits, _spelt(".", ","))
        self.is_number = self.by_point | self.by_comma
        self.has_comma = contains(self.digits, ",")

    @property
    def shown_mark(self) -> Mark | None:
        """The decimal mark of most of the cells that allow only one reading."""
        points, commas = (
            (self.by_point > self.by_comma).sum(),
            (self.by_comma > self.by_point).sum(),
        )
        return None if points == commas == 0 else "." if points >= commas else ","

    def refuse_doubtful_commas(self, name: object) -> None:
        if len(doubtful := self.digits.filter(self.by_point & self.by_comma & self.has_comma)):
            raise LitmlpError(
                f"Column {name}: '{doubtful[0]}' could have a decimal comma or a thousands "
                "separator. Set --data.decimal to the mark before the decimals: ',' or '.'."
            )

    def commonest_first(self, part: pa.Array, rows: np.ndarray) -> pd.Series:
        """How many rows have each of a part's texts."""
        counts = pd.Series(rows, as_numpy(part))[self.is_number].groupby(level=0).sum()
        return counts.drop("", errors="ignore").sort_values(ascending=False, kind="stable")


@dataclass(frozen=True)
class Spelling:
    """How a column writes its numbers. A cell with another currency or unit is unreadable.

    Args:
        decimal: The decimal mark. It only decides cells like 1,234, which allow two readings.
        grouped: Whether the other mark stands between thousands.
        unit: What the values are measured in.
        factors: What a number is multiplied by, for each unit that may follow it.
    """

    decimal: Mark = "."
    grouped: bool = False
    currency: str = ""
    unit: str = ""
    factors: dict[str, float] = field(default_factory=dict)

    @classmethod
    def fit(cls, column: pd.Series, usual: Mark | None, stated: Mark | None = None) -> Self:
        """`usual` is the file's decimal mark, for a column that does not show its own."""
        usual, is_stated = stated or usual, stated is not None
        if (usual != "," or column.dtype != TEXT) and plain_numbers(column) is not None:
            spelling = cls(usual or ".", grouped=is_stated)
        else:
            spelling = cls._fit_to_strings(column, usual, is_stated)
        if spelling.unit or spelling.currency:
            return spelling
        # A later 50% is 50 where training has numbers like 50, and 0.5 where it has fractions.
        sizes = np.abs(
            replace(spelling, grouped=True).parse(column.iloc[:: 1 + len(column) // 999])[0]
        )
        percent = 1 if (sizes > 1).sum() > (sizes <= 1).sum() else 0.01
        return replace(spelling, factors=spelling.factors | {"%": percent})

    @classmethod
    def _fit_to_strings(cls, column: pd.Series, usual: Mark | None, is_stated: bool) -> Self:
        values = Distinct.of(column)
        written = Written(values.strings)
        if (decimal := usual if is_stated else written.shown_mark or usual) is None:
            written.refuse_doubtful_commas(column.name)
        readable = written.by_comma if decimal == "," else written.by_point
        has_other_mark = contains(written.digits, r"\." if decimal == "," else ",")
        currencies = written.commonest_first(written.currency, values.rows)
        units = written.commonest_first(written.unit, values.rows)
        has_percentages = any(isinstance(each, Percentage) for each in values.declared.values())
        unit, factors = fit_units(
            ["%"] if has_percentages else list(units.index),
            units.sum() / max(values.rows[~values.is_gap()].sum(), 1),
            is_money=len(currencies) > 0,
        )
        grouped = is_stated or bool((readable & has_other_mark).any())
        return cls(decimal or ".", grouped, next(iter(currencies.index), ""), unit, factors)

    def parse(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Float64 values, NaN where missing or unreadable, and which cells were unreadable."""
        points_may_group = self.decimal == "," and self.grouped and column.dtype == TEXT
        if (numbers := None if points_may_group else plain_numbers(column)) is not None:
            unreadable = np.zeros(len(numbers), dtype=bool)
        else:
            values = Distinct.of(column)
            parsed = self._parse_strings(Written(values.strings), column.name)
            numbers, unreadable = values.by_row(parsed, self._declared_number)
        unreadable |= np.abs(numbers) > np.finfo(np.float32).max  # infinities too
        return np.where(unreadable, np.nan, numbers), unreadable

    def _parse_strings(self, written: Written, name: object) -> np.ndarray:
        if self.decimal == "." and not self.grouped:  # as after training on plain numbers
            written.refuse_doubtful_commas(name)
        in_doubt = self.decimal == "," and (self.grouped | written.has_comma)
        is_comma = written.by_comma & (~written.by_point | in_doubt)
        as_point = rewritten(only(written.digits, ~is_comma), r"[,' ]", "")
        as_comma = rewritten(rewritten(only(written.digits, is_comma), r"[.' ]", ""), ",", ".")
        numbers = floats(only(joined(as_point, as_comma, written.exponent), written.is_number))
        units = written.unit.dictionary_encode()
        known = self.factors | {"": 1}
        factors = [known.get(unit_key(unit), np.nan) for unit in units.dictionary.to_pylist()]
        with np.errstate(over="ignore"):
            numbers = numbers * np.array(factors)[as_numpy(units.indices)]
        if self.currency or self.unit:
            numbers[~among(written.currency, ["", self.currency])] = np.nan
        return np.where(written.is_negative, -numbers, numbers)

    def _declared_number(self, value: Any) -> float:
        if isinstance(value, Percentage):
            return value.points * self.factors.get("%", np.nan)
        return float(value) if isinstance(value, Real | Decimal | np.bool_) else np.nan

    def __str__(self) -> str:
        magnitudes = "K and M as thousands and millions" * ("million" in self.factors)
        parts = "decimal comma" * (self.decimal == ","), self.currency, self.unit, magnitudes
        return ", ".join(filter(None, parts))


def guess_numbers(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """`Spelling.parse` before the spelling is settled. Only cells like 1,234 can be wrong."""
    if plain_numbers(column) is not None:
        return Spelling().parse(column)
    return replace(Spelling.fit(column, "."), grouped=True).parse(column)


def plain_numbers(column: pd.Series) -> np.ndarray | None:
    """The values, if every cell is a number as a program writes it, or missing. The usual case."""
    if declared_kind(column) in ("number", "boolean"):
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype != TEXT:
        return None
    texts = as_array(column.array)
    # Arrow is slow to fail, so a few cells are tried first.
    return None if _as_floats(texts[:FIRST_CELLS]) is None else _as_floats(texts)


def _as_floats(texts: pa.Array) -> np.ndarray | None:
    if pc.min(lengths := pc.binary_length(texts)).as_py() == 0:
        texts = pc.if_else(pc.equal(lengths, 0), None, texts)
    with suppress(pa.ArrowInvalid):
        return as_numpy(pc.cast(texts, pa.float64()))
    with suppress(pa.ArrowInvalid):
        return floats(only(texts, ~among(pc.utf8_lower(texts), GAP_WORDS)))
    return None
