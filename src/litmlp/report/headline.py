"""The first lines of a report: the leading score, the question that it answers, and its rivals."""

from collections.abc import Iterator

from litmlp.console import number
from litmlp.metric_modes import find_metric_mode
from litmlp.report.baselines import NAMES
from litmlp.report.blocks import Block, TextTable
from litmlp.report.result import Result


def headline(result: Result) -> Iterator[Block]:
    scores, data = result.scores, result.data
    if not any(key.startswith("interval/") for key in scores):
        return
    name = next(iter(result.evaluations.values())).task.leading
    validation = "cross-validated" if data.has_folds else "validation"
    titles = {"test": "test", "val": "forward-validated" if data.validates_forward else validation}
    whose = " of the ensemble" * ("members/count" in scores)
    for split, title in titles.items():
        if (low := scores.get(f"interval/{split}/{name}_low")) is None:
            continue
        high, score = scores[f"interval/{split}/{name}_high"], scores[f"{split}/{name}"]
        yield (
            f"{title.capitalize()} {name}{whose}: {number(score)} "
            f"(95% interval {number(low)} to {number(high)})"
        )
        if split == "test" or "test" not in result.evaluations:
            yield f"That score is for {data.question(split)}."
        if split == "test":
            yield from _seen_rows(result, name)
    if f"interval/val/{name}_low" in scores:
        yield f"The {titles['val']} score is optimistic: its rows picked the weights."
    yield from _rivals(result, name)


def _seen_rows(result: Result, name: str) -> Iterator[Block]:
    scores, rows = result.scores, len(result.evaluations["test"].rows)
    if result.data.overlap is None:
        yield "These rows could not be compared with all training rows, so some may be among them."
        return
    for way, seen in result.data.overlap.items():
        yield f"{seen.sum():,} of the {rows:,} test rows {way}."
    if result.data.overlap:
        apart = (
            f"{number(scores[key])} on the {int(scores[f'{part}/rows']):,} {words}"
            for part, words in (("seen", "seen before"), ("unseen", "new ones"))
            if (key := f"{part}/{name}") in scores
        )
        remainder = "" if scores["unseen/rows"] else " None is left to say how it does on new ones."
        yield f"Apart, the {name} is {' and '.join(apart) or 'not defined'}.{remainder}"


def _rivals(result: Result, name: str) -> Iterator[Block]:
    rows, verdicts = [], []
    for kind, title in NAMES.items():
        prefix = f"against/{kind}/"
        found = {
            k.removeprefix(prefix): v for k, v in result.scores.items() if k.startswith(prefix)
        }
        if "difference_low" not in found:
            continue
        low, high = found["difference_low"], found["difference_high"]
        is_sample = found["rows"] < result.data.training_rows
        label = title + f", on {int(found['rows']):,} rows" * is_sample
        rows.append(
            [
                label,
                number(found[name]),
                f"{found['difference']:+.4g}",
                f"{low:+.3g} to {high:+.3g}",
            ]
        )
        if low > 0 if find_metric_mode(f"test/{name}") == "min" else high < 0:
            verdicts.append(f"On these rows, {title} beats the network.")
    yield TextTable(["against", f"test {name}", "the network's difference", "95% interval"], rows)
    yield from verdicts
