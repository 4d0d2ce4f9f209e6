"""Columns that name rows, people or things. It takes both a name and values that fit it."""

import re

import numpy as np
import pandas as pd

from litmlp.tables.distinct import Distinct, declared_kind, sampled
from litmlp.tables.texts import groups, matches

ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uuid|guid)s?$|.[^a-z]keys?$|^id[_ ])|[a-z](Id|ID)$")
# These are often a measurement's name too: NO is a gas, and an index may be a price index.
COUNTER_NAME = re.compile(
    r"(?i)(^|[^a-z])(no|nr|num|number|index|idx|key|row|serial|record)\.?$"
    r"|^(#|column \d+|unnamed: \d+)$"
)
# Below this many distinct values, being all different is no sign of anything.
ENOUGH = 20
# Codes under these names stand for kinds or places, which new rows share.
KIND_NAME = re.compile(
    r"(?i)zip|post|plz|dep(t|art)|publish|region|area|district|town|city|categ|class|type|group|diag|icd"
)
MANY_CODES = 50


def are_serial_codes(column: pd.Series) -> bool:
    """Many codes like P0001, with one prefix and one length, or like a UUID or a hash."""
    if declared_kind(column) or KIND_NAME.search(str(column.name)):
        return False
    first = Distinct.of(column.head(ENOUGH)).strings
    serial, digest = r"(?P<prefix>\pL+[-_#]?)(?P<digits>\d{3,})", r"(?i:[0-9a-f-]{16,})"
    if not matches(first, f"{serial}|{digest}|").all():  # which spares most columns a closer look
        return False
    values = Distinct.of(sampled(column))
    texts = values.texts.filter(~values.is_gap())
    parts = groups(texts, f"^{serial}$")
    shapes = {
        (a, len(b)) for a, b in zip(*(part.to_pylist() for part in parts.values()), strict=True)
    }
    is_serial = len(shapes) == 1 and ("", 0) not in shapes
    is_digest = matches(texts, digest).all() and not matches(texts, r"[-\d]+").all()
    return len(texts) >= MANY_CODES and (is_serial or bool(is_digest))


def numbers_identify(column: pd.Series, values: np.ndarray, target: np.ndarray | None) -> bool:
    """`values` are in the file's order, and `target` has a number for each of them."""
    name, share = str(column.name), column.attrs.get("sampled_share", 1)
    is_id = bool(ID_NAME.search(name))
    if not (is_id or COUNTER_NAME.search(name)):
        return False
    known = values[np.isfinite(values)]
    different = len(pd.unique(known))
    if (known != known.round()).any() or different < min(ENOUGH, len(values)):
        return False
    # With room to spare, since the test rows' numbers are absent.
    is_serial = different == len(known) and np.ptp(known) * share < 2 * different
    if is_serial and is_id:
        return True
    # In a file that is sorted by its target, row numbers follow the target without meaning anything.
    is_sorted = (np.diff(known) >= 0).mean() > 0.95
    return (is_serial or is_id) and (is_sorted or not _follows(values, target))


def _follows(values: np.ndarray, target: np.ndarray | None) -> bool:
    """Whether the target rises or falls with the values, far beyond chance."""
    if target is None:
        return False
    means = pd.Series(target).groupby(values).mean().dropna()
    if means.nunique() < 2:
        return False
    correlation = np.corrcoef(np.arange(len(means)), means.rank())[0, 1]
    return bool(abs(correlation) > max(0.7, 4 / np.sqrt(len(means))))
