"""Time zones that a cell gives by name."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from litmlp.tables.texts import as_numpy, contains, groups, rewritten

PLACE = r"[ \[](?P<place>[A-Z]\w+(?:/[\w-]+)+)\]?$"
CLOCK = r"\d:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?"
ZONE_OFFSETS = {
    "+00:00": "UTC|GMT|WET",
    "+01:00": "CET|WEST|BST",
    "+02:00": "CEST|EET",
    "+03:00": "EEST|MSK",
    "+05:30": "IST",
    "+08:00": "HKT|SGT",
    "+09:00": "JST|KST",
    "+10:00": "AEST",
    "+11:00": "AEDT",
    "-04:00": "EDT",
    "-05:00": "EST|CDT",
    "-06:00": "CST|MDT",
    "-07:00": "MST|PDT",
    "-08:00": "PST",
}


def with_offsets(texts: pa.Array) -> pa.Array:
    """10:00 CET becomes 10:00 +01:00. After a name that is not known, the clock counts as UTC."""
    if not contains(texts, rf"{CLOCK} ?[A-Z]{{3}}").any():
        return texts
    texts = rewritten(texts, rf"({CLOCK}) ?(?:UTC|GMT)([-+])(\d)$", r"\1 \20\3:00")
    texts = rewritten(texts, rf"({CLOCK}) ?(?:UTC|GMT)([-+]\d\d)", r"\1 \2")
    for offset, names in ZONE_OFFSETS.items():
        texts = rewritten(texts, rf"({CLOCK}) ?(?:{names})\b", rf"\1 {offset}")
    return rewritten(texts, rf"({CLOCK}) [A-Z]{{2,4}}T\b", r"\1")


def without_places(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The texts without a closing name like Europe/Berlin, and those names."""
    if not contains(texts, PLACE).any():
        return texts, np.full(len(texts), "")
    return rewritten(texts, PLACE, ""), as_numpy(groups(texts, PLACE)["place"])


def to_utc(seconds: float, place: str) -> float:
    """From what the clocks of that place showed. NaN if there is no such place."""
    clock = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    try:
        return clock.replace(tzinfo=ZoneInfo(place)).timestamp()
    except (KeyError, ValueError, OSError):
        return np.nan
