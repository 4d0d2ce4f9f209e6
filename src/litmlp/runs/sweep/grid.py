"""A sweep's configurations: every combination of the varied flags' values. Imports no torch."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from litmlp.config.arguments import read_config
from litmlp.errors import LitmlpError
from litmlp.runs.trials.trial import Trial, as_typed, full_name

MAX_CONFIGURATIONS = 1000
MAX_TRIALS = 10_000
FIXED_FLAGS = (
    *("name", "name_suffix", "resume", "ckpt_path"),
    *("trainer.default_root_dir", "trainer.logger"),
)


class Grid:
    def __init__(self, vary: Mapping[str, Any], seeds: int) -> None:
        self.seeds = seeds
        self.choices = {
            flag.removeprefix("--"): _choices(flag, each) for flag, each in vary.items()
        }
        names = [*map(full_name, self.choices)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise LitmlpError(f"{twice[0]} is varied twice. Give all its values in one list.")
        if "seed_everything" in names:
            raise LitmlpError("A sweep varies the seed itself. Use --seeds N.")
        if refused := [name for name in names if name in FIXED_FLAGS]:
            raise LitmlpError(
                f"{refused[0]} does not change what is learnt. Leave it out of --vary."
            )
        if seeds < 1:
            raise LitmlpError(f"--seeds must be at least 1, got {seeds}.")
        count = math.prod(map(len, self.choices.values()))
        if count > MAX_CONFIGURATIONS or count * seeds > MAX_TRIALS:
            raise LitmlpError(
                f"This grid has {count:,} configurations x {seeds:,} seeds = {count * seeds:,} "
                f"trials; the maximum is {MAX_CONFIGURATIONS:,} configurations and {MAX_TRIALS:,} "
                "trials. Vary fewer values, or use search."
            )
        combinations = itertools.product(*self.choices.values())
        self.configurations = [
            dict(zip(self.choices, values, strict=True)) for values in combinations
        ]

    def create_trial(self, configuration_index: int, seed_offset: int = 0) -> Trial:
        values = self.configurations[configuration_index]
        return Trial({full_name(flag): value for flag, value in values.items()}, seed_offset)


def varied_by(pairs: Sequence[Sequence[str]], space: Path | None) -> dict[str, Any]:
    """From `--vary FLAG LIST`, which wins over `--space FILE`."""
    flags = [flag for flag, _ in pairs]
    if twice := [flag for flag in flags if flags.count(flag) > 1]:
        raise LitmlpError(f"{twice[0]} is varied twice. Give all its values in one list.")
    typed = {*map(full_name, flags)}
    entries = read_config(space) if space else {}
    vary = {flag: each for flag, each in entries.items() if full_name(flag) not in typed}
    for flag, text in pairs:
        try:
            vary[flag] = yaml.safe_load(text)
        except yaml.YAMLError:
            vary[flag] = text
    return vary


def _choices(flag: str, values: Any) -> list[str]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, list | tuple | range) or not values:
        raise LitmlpError(
            f"A sweep needs a list of values for {flag}, as in --vary {flag} '[a, b]', got {values}."
        )
    if len(choices := dict.fromkeys(map(as_typed, values))) < len(values):
        raise LitmlpError(f"The values of {flag} must differ, got {list(values)}.")
    return list(choices)
