"""What stands after a number, and what it makes the number worth."""

from collections.abc import Sequence

MAGNITUDES = {"k": 1e3, "m": 1e6, "mn": 1e6, "b": 1e9, "bn": 1e9, "t": 1e12}
MAGNITUDES |= {"thousand": 1e3, "million": 1e6, "billion": 1e9}
# Within a family, a cell is converted to the unit that its column uses most.
FAMILIES: Sequence[dict[str, float]] = (
    {"mg": 1e-3, "g": 1, "kg": 1e3, "t": 1e6},
    {"mm": 1e-3, "cm": 1e-2, "m": 1, "km": 1e3},
    {"ml": 1e-3, "cl": 1e-2, "l": 1},
    {"kb": 1, "mb": 2**10, "gb": 2**20, "tb": 2**30},
    {"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
    {"w": 1, "kw": 1e3},
    {"ms": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600, "hr": 3600, "hour": 3600, "day": 86400},
    {"month": 1, "year": 12},
)


def unit_key(unit: str) -> str:
    """Kg is kg, and years is year."""
    key = unit.strip().lower()
    return key.removesuffix("s") if len(key) > 2 else key


def fit_units(written: Sequence[str], share: float, *, is_money: bool) -> tuple[str, dict]:
    """A column's unit, and the factor for each unit that its cells may have, by `unit_key`.

    Args:
        written: The column's units, commonest first, each with any space before it.
        share: How many of its numbers have one.
    """
    if not written:
        return "", {}
    unit, key = written[0].strip(), unit_key(written[0])
    # Alone, "5m" may be metres and "300 K" kelvins.
    has_others = len({*map(unit_key, written)} & MAGNITUDES.keys()) > 1
    if key in MAGNITUDES and (is_money or has_others or written[0] in ("k", "K", "M") or key[1:]):
        return "", dict(MAGNITUDES)
    if len(written[0]) == 1 and unit.isalpha() and share <= 0.5:
        return "", {}  # 3A among 1, 2 and 3 is a code
    family = next((each for each in FAMILIES if key in each), {key: 1})
    return unit, {other: size / family[key] for other, size in family.items()}
