"""The search command. Its trials keep no files, and never see the test rows."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from litmlp.config.arguments import read_config
from litmlp.config.flags import as_flags
from litmlp.config.yaml_text import dump_config
from litmlp.console import console, number
from litmlp.errors import LitmlpError
from litmlp.files import write_atomically, write_json
from litmlp.metric_modes import MODES_FILE
from litmlp.report import hints
from litmlp.report.plots.gallery import save_figures
from litmlp.report.plots.search import search_history
from litmlp.runs.resume import LOCAL, comparable
from litmlp.runs.trials.objective import Objective, resolve_objective
from litmlp.runs.trials.runner import Runner
from litmlp.runs.trials.trial import OPTIMIZER, PrunedError, Trial, TrialResult, full_name

try:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock, JournalStorage
    from optuna.trial import TrialState

    from litmlp.runs.search.pruning import STAGES, Pruning
    from litmlp.runs.search.space import draw, parse_space
except ModuleNotFoundError as missing:
    raise LitmlpError("search needs Optuna. Install it with: pip install optuna") from missing

FAILURES_BEFORE_A_SUCCESS = 10
STALE_LOCK_SECONDS = 10
# The values for a journal that does not record these settings.
SELECTION_DEFAULTS = {"monitor": None, "keep_weights": "best"}
MOST_AT_ONCE = 32  # more would leave Optuna no results to learn from


class Search:
    def __init__(self, runner: Runner, space: Path) -> None:
        self.runner = runner
        entries = read_config(space)
        self.space = parse_space(entries)
        self.base = base = self.runner.assemble({})
        size = self.runner.stack_size(base)
        if runner.metric is None and "monitor" in map(full_name, entries):
            raise LitmlpError(
                "The search space varies --monitor. Pass --metric to rank the trials."
            )
        self.objective = resolve_objective(runner, base, [Trial({})])
        self.metric = self.objective.metric
        is_stackable = all(full_name(flag).startswith(OPTIMIZER) for flag in entries)
        self.at_once = min(size, MOST_AT_ONCE) if is_stackable else 1
        self.data, self.folder = base.config.data, base.runs_of_this_name / "search"
        self.study = _open_study(self.folder, self.objective)
        _refuse_another_search(self.study, self.folder, base.config.settings, entries)
        _refuse_other_data(self.study, self.folder, self.data)

    def run(self, trials: int) -> None:
        attempts = 0
        while True:
            done = len(self.study.get_trials(False, (TrialState.COMPLETE, TrialState.PRUNED)))
            # A trial that was interrupted stays RUNNING, and does not count.
            left = trials - done - len(self.study.get_trials(False, [TrialState.FAIL]))
            if done and left <= 0:
                break
            failures = self._run_trials(max(1, min(left, self.at_once)))
            attempts += len(failures)
            if all(failures) and not done and attempts >= min(trials, FAILURES_BEFORE_A_SUCCESS):
                raise LitmlpError(f"Every trial failed. The last one said: {failures[-1]}")
        self._report()

    def _ask(self) -> tuple[optuna.Trial, Trial]:
        # Seeded by the trial's number: a search repeats, and parallel ones never draw the same values.
        asked = self.study.ask()
        self.study.sampler = optuna.samplers.TPESampler(seed=asked.number)
        return asked, _as_trial(draw(asked, self.space))

    def _run_trials(self, count: int) -> list[str | None]:
        """Returns why each of them failed, if it did."""
        groups: dict[object, list[tuple[optuna.Trial, Trial]]] = {}
        for place in range(count):
            asked, trial = self._ask()
            is_stacked = count > 1 and self.runner.fits_a_stack(trial, self.base)
            groups.setdefault(str(trial.structure) if is_stacked else place, []).append(
                (asked, trial)
            )
        failures = []
        for group in groups.values():
            pruning = [Pruning(group[0][0], self.metric)] if len(group) == 1 else []
            try:
                outcomes: Sequence[TrialResult | None] = self.runner.run_trials(
                    [t for _, t in group], None, pruning
                )
            except PrunedError:
                outcomes = [None]
            for (asked, _), result in zip(group, outcomes, strict=True):
                outcome = result and result.require_finite(self.metric)
                self._tell(asked, outcome)
                failures.append(outcome.failure if outcome else None)
        return failures

    def _tell(self, asked: optuna.Trial, outcome: TrialResult | None) -> None:
        if outcome is None:
            self.study.tell(asked, state=TrialState.PRUNED)
            said = "pruned"
        elif outcome.failure:
            self.study.tell(asked, state=TrialState.FAIL)
            said = f"failed ({outcome.failure})"
        else:
            self.study.tell(asked, score := outcome.scores[self.metric])
            said = f"{self.metric} {number(score)}"
        shown = (
            f"{flag.rpartition('.')[2]} {x:{'.3g' * isinstance(x, float)}}"
            for flag, x in asked.params.items()
        )
        console.print(f"Trial {asked.number}: {said}, with {', '.join(shown)}")

    def _report(self) -> None:
        study, folder = self.study, self.folder
        best = study.best_trial
        values = _as_trial(best.params).values
        settings = self.runner.assemble(values, with_logger=True).config.settings
        write_json(folder / MODES_FILE, self.objective.metric_modes)
        write_json(folder / "metrics.json", {self.metric: best.value})
        write_atomically(folder / "best.yaml", dump_config(settings))
        finished, pruned = (
            {
                trial.number: trial.value
                for trial in study.get_trials(False, [state])
                if trial.value is not None
            }
            for state in (TrialState.COMPLETE, TrialState.PRUNED)
        )
        better = min if study.direction == optuna.study.StudyDirection.MINIMIZE else max
        so_far = list(itertools.accumulate(finished.values(), better))
        save_figures([("history", search_history(finished, pruned, so_far, self.metric))], folder)
        console.print(f"\nTrial {best.number} is best, with {self.metric} {number(so_far[-1])}.")
        console.print(
            "That score is optimistic, since it picked the trial. Train and test it with:"
        )
        console.print(f"  {hints.command('fit', '--config', hints.short(folder / 'best.yaml'))}")


def _as_trial(values: dict[str, Any]) -> Trial:
    return Trial({full_name(flag): str(value) for flag, value in values.items()})


def _open_study(folder: Path, objective: Objective) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    folder.mkdir(parents=True, exist_ok=True)
    # The lock is a link to the journal, whose age tells when its holder has died. It must lead there.
    journal, link = (folder.absolute() / name for name in ("journal.log", "journal.log.lock"))
    if link.is_symlink() and not link.exists():
        link.unlink(missing_ok=True)
    lock = JournalFileSymlinkLock(str(journal), grace_period=STALE_LOCK_SECONDS)
    study = optuna.create_study(
        study_name=objective.metric,
        storage=JournalStorage(JournalFileBackend(str(journal), lock)),
        direction="minimize" if objective.mode == "min" else "maximize",
        pruner=optuna.pruners.MedianPruner(n_warmup_steps=STAGES // 4),
        load_if_exists=True,
    )
    stored_mode = "min" if study.direction == optuna.study.StudyDirection.MINIMIZE else "max"
    if stored_mode != objective.mode:
        raise LitmlpError(
            f"The search in {folder} ranks {objective.metric} with --metric_mode {stored_mode}, "
            f"not {objective.mode}. Pass that mode, or give this search another --name."
        )
    return study


def _refuse_another_search(
    study: optuna.Study, folder: Path, settings: dict[str, Any], space: dict[str, Any]
) -> None:
    now = {name: value for name, value in as_flags(settings).items() if not name.startswith(LOCAL)}
    now |= {f"{name} in the space": entry for name, entry in space.items()}
    if not study.get_trials(False, [TrialState.COMPLETE]):
        study.set_user_attr("settings", now)
    before, now = comparable(SELECTION_DEFAULTS | study.user_attrs["settings"]), comparable(now)
    for name in {**before, **now}:
        # A setting that a later release added is absent from the journal.
        is_compared = name in before or name.endswith("in the space")
        if is_compared and not name.startswith(LOCAL) and before.get(name) != now.get(name):
            raise LitmlpError(
                f"The search in {folder} had {name} at {before.get(name)}, not {now.get(name)}. "
                "Set it back, or give this search another --name."
            )


def _refuse_other_data(study: optuna.Study, folder: Path, data: Any) -> None:
    fingerprint = getattr(data, "fingerprint", None)
    if "data" not in study.user_attrs or not study.get_trials(False, [TrialState.COMPLETE]):
        study.set_user_attr("data", fingerprint)
    elif study.user_attrs["data"] != fingerprint:
        raise LitmlpError(
            f"The data has changed since the search in {folder} began, so its trials cannot be "
            "compared. Put the data back, or give this search another --name."
        )
