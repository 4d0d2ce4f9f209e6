"""Keeping AdamW's weight decay from passing to an optimiser that replaces it.

The parser hands a class's arguments on to the next one that has the same names. But Adam and SGD
add the decay to the gradient, where a value that suits AdamW can stop all learning.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import yaml

from litmlp.config.arguments import read_config
from litmlp.config.flags import as_flags

OPTIMIZER_FLAG = re.compile(r"--model(\.init_args)?\.optimizer(\.class_path)?")


def without_inherited_decay(words: list[str]) -> Iterator[str]:
    """The same words. If a config's AdamW is replaced later, its decay is first set to 0."""
    pairs = [*pairwise(["", *words])]
    named = [_optimizer_named_by(*pair) for pair in pairs]
    is_replaced = "AdamW" not in next(filter(None, reversed(named)), "")
    for (flag, word), optimizer in zip(pairs, named, strict=True):
        yield word
        if flag == "--config" and "AdamW" in optimizer and is_replaced:
            yield "--model.optimizer.weight_decay=0"


def _optimizer_named_by(before: str, word: str) -> str:
    if before == "--config":
        config = yaml.safe_load(word) if word.endswith("}") else read_config(Path(word))
        return str(as_flags(config).get("model.optimizer", ""))
    flag, _, value = word.partition("=") if word.startswith("--") else (before, "", word)
    is_only_arguments = value.startswith("{") and "class_path" not in value
    return value if OPTIMIZER_FLAG.fullmatch(flag) and not is_only_arguments else ""
