"""Optimiser parameter groups, selected from a config by name pattern."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR

from litmlp.errors import LitmlpError

# `pattern`, and `lr_scale` or any of the optimiser's options.
GroupRule = dict[str, bool | int | float | list[float] | str]


def get_parameter_names(module: nn.Module, network: nn.Module) -> dict[nn.Parameter, str]:
    """Return names relative to `network`, which are the same for one network and a stack.

    A parameter outside the network has its name in `module`.
    """
    named = (*module.named_parameters(), *network.named_parameters())
    return {parameter: name for name, parameter in named}


def create_groups(
    names: Mapping[nn.Parameter, str], rules: Sequence[GroupRule]
) -> list[dict[str, Any]]:
    """Group the parameters by the options that `rules` give them. Those without any come first.

    Every matching rule applies. Where two set the same option, the later one wins.
    """
    for rule in rules:
        _validate_rule(rule, list(names.values()))
    options_by_parameter: dict[nn.Parameter, dict[str, Any]] = {p: {} for p in names}
    for rule in rules:
        for parameter, name in names.items():
            if fnmatchcase(name, str(rule["pattern"])):
                options_by_parameter[parameter] |= get_options(rule)
    distinct_options: list[dict[str, Any]] = []
    for options in sorted(options_by_parameter.values(), key=bool):
        if options not in distinct_options:
            distinct_options.append(options)
    return [
        {**options, "params": [p for p in names if options_by_parameter[p] == options]}
        for options in distinct_options
    ]


def get_options(rule: GroupRule) -> dict[str, Any]:
    return {key: value for key, value in rule.items() if key != "pattern"}


def _validate_rule(rule: GroupRule, names: Sequence[str]) -> None:
    pattern = rule.get("pattern")
    if not isinstance(pattern, str) or not get_options(rule):
        raise LitmlpError(
            f"Each entry of --model.parameter_groups needs a pattern and at least one option, "
            f'got {rule}. Write it as {{pattern: "*.bias", weight_decay: 0}}.'
        )
    if not any(fnmatchcase(name, pattern) for name in names):
        raise LitmlpError(
            f"The pattern {pattern!r} of --model.parameter_groups matches no parameter. "
            f"Match one of: {', '.join(names)}."
        )
    scale = rule.get("lr_scale", 1)
    if not (isinstance(scale, int | float) and 0 <= scale < math.inf):
        raise LitmlpError(
            f"lr_scale in --model.parameter_groups must be a number of at least 0, got {scale!r}."
        )


def scale_learning_rates(optimizer: Optimizer) -> None:
    """Multiply each group's learning rate by its `lr_scale`."""
    for group in optimizer.param_groups:
        if "lr_scale" in group:
            group["lr"] = group["lr"] * group["lr_scale"]


def scale_cycle_limits(scheduler: OneCycleLR | CyclicLR) -> None:
    """Apply each group's `lr_scale` again: these schedulers overwrite the optimiser's rates."""
    for index, group in enumerate(scheduler.optimizer.param_groups):
        scale = group.get("lr_scale", 1)
        for key in group.keys() & {"lr", "initial_lr", "max_lr", "min_lr"}:
            group[key] = group[key] * scale
        scheduler.base_lrs[index] = scheduler.base_lrs[index] * scale
        if isinstance(scheduler, CyclicLR):
            scheduler.max_lrs[index] = scheduler.max_lrs[index] * scale
