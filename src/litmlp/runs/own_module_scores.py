"""The final scores of a module that does not derive from LitMLP."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from litmlp.callbacks import BestWeights
from litmlp.callbacks.hooks import find_callback
from litmlp.data.splits import Split
from litmlp.report.scores import score
from litmlp.runs.random_state import get_random_state, set_random_state
from litmlp.runs.selection import find_selector

Metrics = dict[str, float]


class OwnModuleScorer(Callback):
    """Scores the kept weights as stock's `test` command would score their checkpoint.

    Validation metrics are those that training logged for these weights, if it validated them: a
    repeat would differ wherever validation samples, or depends on the epoch.

    Create it before `fit`. An evaluation calls `setup` again, which may split rows at random or
    build new layers, so it starts from the same random state and then gets the trained state back.
    """

    def __init__(self) -> None:
        self._random_state = get_random_state(torch.device("cpu"))
        self._validations: dict[int, Metrics] = {}  # by step: the latest, and the best so far
        self._metrics_before_validation: dict[str, Tensor] = {}
        self._module_state: dict[str, Any] = {}
        self._data_state: dict[str, Any] = {}

    def compute_scores(
        self, trainer: Trainer, splits: Sequence[Split], selected_step: int | None
    ) -> tuple[Metrics, Metrics]:
        """Return the validation metrics, NaN included, and the finite test metrics.

        Args:
            selected_step: That of the module's weights, or None for the last step.
        """
        last_step = trainer.global_step
        metrics = self._validations.get(selected_step or last_step)
        averaging = find_callback(trainer, StochasticWeightAveraging)
        if averaging and selected_step is None:
            metrics = None  # its average replaced the validated weights
        validation = trainer.strategy.broadcast(metrics) if "val" in splits else {}
        if validation is None:
            self._validations.pop(last_step, None)
            self._evaluate(trainer, "val")
            validation = self._validations.get(last_step, {})
        test = self._evaluate(trainer, "test") if "test" in splits else {}
        # A shared step can log one name in both. It keeps meaning the validation value.
        return validation, {f"test/{k}" if k in validation else k: v for k, v in test.items()}

    def _evaluate(self, trainer: Trainer, split: Split) -> Metrics:
        module, device = trainer.lightning_module, trainer.strategy.root_device
        data = trainer.datamodule  # type: ignore[attr-defined]
        self._module_state = copy.deepcopy(module.state_dict())
        self._data_state = copy.deepcopy(data.state_dict()) if data is not None else {}
        # As in `fit`, the steps may enable gradients.
        trainer.validate_loop.inference_mode = trainer.test_loop.inference_mode = False
        try:
            with isolate_rng(include_cuda=device.type == "cuda"):
                set_random_state(self._random_state, device)
                return score(trainer, module, data, [split]).scores
        finally:
            self._module_state, self._data_state = {}, {}

    # Restoring the trained state after `setup`.

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._random_state = get_random_state(trainer.strategy.root_device) | self._random_state

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._data_state:  # the DataModule's own `setup` has just run
            trainer.datamodule.load_state_dict(self._data_state)  # type: ignore[attr-defined]

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._module_state:
            pl_module.load_state_dict(self._module_state, strict=pl_module.strict_loading)

    # Recording what validation logs.

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_test_start(trainer, pl_module)
        self._metrics_before_validation = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        best_step = self._find_best_step(trainer)
        self._validations = {s: m for s, m in self._validations.items() if s == best_step}
        self._validations[trainer.global_step] = {
            name: float(value)
            for name, value in trainer.callback_metrics.items()
            if value is not self._metrics_before_validation.get(name)
        }

    def _find_best_step(self, trainer: Trainer) -> int | None:
        """Return the best of the earlier validations. The selectors have not yet seen this one."""
        selector = find_selector(trainer)
        if selector is None or selector.best_model_score is None:
            best = find_callback(trainer, BestWeights)
            return int(best.step) if best else None
        for step, metrics in self._validations.items():
            if math.isclose(
                metrics.get(str(selector.monitor), math.nan), selector.best_model_score
            ):
                return step
        return None

    def state_dict(self) -> dict[str, Any]:
        return {"validations": self._validations}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._validations = state_dict["validations"]
