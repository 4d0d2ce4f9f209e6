"""Which trials train together, and the hash by which a sweep finds its earlier results."""

import hashlib
import json
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from litmlp.config.classes import list_class_paths
from litmlp.config.flags import as_flags
from litmlp.data import TabularDataModule
from litmlp.errors import LitmlpError
from litmlp.runs.assembly import Run
from litmlp.runs.record import hash_of_code
from litmlp.runs.resume import LOCAL
from litmlp.runs.sweep.grid import Grid
from litmlp.runs.trials.runner import Runner
from litmlp.runs.trials.trial import OPTIMIZER

Part = list[tuple[int, int]]  # the configuration index and seed offset of each trial


@dataclass(frozen=True)
class Plan:
    """
    Args:
        digest: A hash of all that determines the scores: settings, data and code.
        hyperparameters: For each configuration, the value of every flag.
    """

    parts: list[Part]
    digest: str
    hyperparameters: dict[int, dict[str, Any]]


def group_by_structure(grid: Grid) -> list[list[int]]:
    """Return the indices of the configurations that differ only in the optimiser's numbers."""
    groups: dict[str, list[int]] = {}
    for index in range(len(grid.configurations)):
        groups.setdefault(json.dumps(grid.create_trial(index).structure), []).append(index)
    return list(groups.values())


def create_plan(grid: Grid, runner: Runner, metric: str) -> Plan:
    parts: list[Part] = []
    identity: list[Any] = [grid.choices, grid.seeds]
    hyperparameters = {}
    losses = set()
    monitors = set()
    for indices in group_by_structure(grid):
        trials = {index: grid.create_trial(index) for index in indices}
        run = runner.assemble(trials[indices[0]].values)
        stack_size = runner.stack_size(run)
        stacked = [i for i in indices if stack_size > 1 and runner.fits_a_stack(trials[i], run)]
        parts += _cut(stacked, grid.seeds, stack_size)
        parts += _cut([index for index in indices if index not in stacked], grid.seeds, 1)
        identity.append(_describe_run(run))
        losses.add(_meaning_of_the_loss(run))
        monitors.add(run.config.settings["monitor"])
        flags = as_flags(run.config.settings)
        for index, trial in trials.items():
            optimizer_flags = {
                OPTIMIZER + name: value for name, value in trial.optimizer_settings.items()
            }
            hyperparameters[index] = trial.structure | flags | optimizer_flags
    if len(monitors) > 1 and runner.metric is None:
        raise LitmlpError("The configurations differ in --monitor. Pass --metric to rank them.")
    if len(losses) > 1 and metric == "val/loss":
        raise LitmlpError(
            "The configurations differ in their loss or in the target's scale, so val/loss cannot "
            "rank them. Pass another metric, such as --metric val/rmse or val/accuracy."
        )
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]
    return Plan(parts, digest, hyperparameters)


def _cut(cells: list[int], seeds: int, size: int) -> Iterator[Part]:
    """Into parts of at most `size` trials: whole cells or, if one is too large, some of its seeds."""
    for some in _even_pieces(cells, max(1, size // seeds)):
        yield from (list(product(some, numbers)) for numbers in _even_pieces([*range(seeds)], size))


def _even_pieces(items: list[int], most: int) -> list[list[int]]:
    count = -(-len(items) // most)
    return [items[len(items) * k // count : len(items) * (k + 1) // count] for k in range(count)]


def _describe_run(run: Run) -> list[Any]:
    settings = run.config.settings
    flags = {
        name: value for name, value in as_flags(settings).items() if not name.startswith(LOCAL)
    }
    named = (sys.modules.get(name.rpartition(".")[0]) for name in list_class_paths(settings))
    modules = [module for module in named if module]
    # A notebook's code has no file to show whether it has changed, so its sweep starts anew.
    is_in_files = all(hasattr(module, "__file__") for module in modules)
    origin = run.origin and hashlib.sha256(run.origin.path.read_bytes()).hexdigest()
    data = getattr(run.config.data, "fingerprint", None)
    return [flags, data, origin, hash_of_code(modules) if is_in_files else uuid.uuid4().hex]


def _meaning_of_the_loss(run: Run) -> str:
    data, loss = run.config.data, as_flags(run.config.settings).get("model.loss")
    if not (isinstance(data, TabularDataModule) and data.regression):
        return repr(loss)
    scaling = "standard" if data.scaling == "robust" else data.scaling  # alike for the target
    return repr([loss, data.target_columns, data.log_target, scaling])
