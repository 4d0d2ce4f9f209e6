"""Frames of a network as it learns, for data with one or two features. The page plays them."""

import base64
import math
from typing import Any, Self

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from litmlp.callbacks.hooks import total_steps
from litmlp.data import TabularDataModule
from litmlp.members import StackedMembers
from litmlp.models import LitMLP
from litmlp.networks.insides import look_inside
from litmlp.report.plots.style import PALETTE
from litmlp.tables.schema import Cells

FRAMES, LENGTH_IF_UNKNOWN = 40, 10_000
CELLS, UNIT_EVERY = 46, 3  # along each side of the answer's map; a unit's has every third of them
MOST_UNITS, MOST_LAYERS, MOST_POINTS = 12, 5, 400
Frame = dict[str, Any]


class Camera:
    """A grid over the inputs, and what the network makes of it."""

    def __init__(self, module: LitMLP, data: TabularDataModule) -> None:
        self.module, self.data = module, data
        numbers = data.cells[0][data.rows["train"]]
        low, high = np.nanmin(numbers, axis=0), np.nanmax(numbers, axis=0)
        margin = np.where(high > low, 0.15 * (high - low), 1)
        self.low, self.high = low - margin, high + margin
        axes = np.meshgrid(*np.linspace(self.low, self.high, CELLS).T)
        points = np.stack(axes, axis=-1).reshape(-1, len(low))
        grid: Cells = points, np.empty((len(points), 0), dtype=np.int64)
        self.features = data.preparation.encode(*grid, torch.float64)
        self.shape = axes[0].shape
        targets = torch.from_numpy(data.encoded_target[data.rows["train"]])
        self.answers = self._answers(targets).numpy()
        spread = 0.3 * np.ptp(self.answers) or 1
        self.range = (
            (0, 1)
            if data.outcome.labels
            else (self.answers.min() - spread, self.answers.max() + spread)
        )

    @classmethod
    def of(cls, module: LightningModule, data: Any) -> Self | None:
        if not (isinstance(module, LitMLP) and isinstance(data, TabularDataModule)):
            return None
        kinds, outcome = [column.kind for column in data.preparation.schema.used], data.outcome
        is_simple = len(outcome.parts) == 1 and len(outcome.labels) <= len(PALETTE)
        return cls(module, data) if is_simple and kinds in (["number"], ["number"] * 2) else None

    def _answers(self, targets: Tensor) -> Tensor:
        task = self.module.task
        return task.metric_inputs(torch.zeros(len(targets), task.outputs), targets)[1]

    def frame(self, step: int) -> Frame:
        module, members = self.module, self.module.members
        # Of a stack, the last member that is delivered.
        member = (
            int(members.delivered.nonzero()[-1]) if isinstance(members, StackedMembers) else None
        )
        found = look_inside(members.network, self.features.to(next(module.parameters())), member)
        decoded, (low, high) = module.task.decode(found.logits.cpu()), self.range
        decoded = decoded if self.data.outcome.labels else decoded[:, :1]
        hidden = found.hidden if len(found.hidden) <= MOST_LAYERS else []
        weights = found.weights if len(hidden) == len(found.hidden) else []
        return {
            "step": step,
            "answer": _as_bytes((decoded.T - low) / (high - low)),
            "units": [self._maps(layer[:, :MOST_UNITS].T.cpu()) for layer in hidden],
            "weights": [
                each[:MOST_UNITS, :MOST_UNITS]
                .cpu()
                .double()
                .nan_to_num(0, 0, 0)
                .round(decimals=3)
                .tolist()
                for each in weights
            ],
        }

    def _maps(self, units: Tensor) -> str:
        """Each unit's output over the grid, as a share of its largest: 0 is the middle byte."""
        every = (slice(None, None, UNIT_EVERY),) * len(self.shape)
        maps = units.reshape(-1, *self.shape)[:, *every].flatten(1).double()
        return _as_bytes((1 + maps / maps.abs().amax(dim=1, keepdim=True).clamp(min=1e-9)) / 2)

    def film(self, frames: list[Frame]) -> dict[str, Any]:
        """With the kept weights as the last frame. Only a shipped dataset shows its points."""
        data = self.data
        rows = data.rows["train"][:MOST_POINTS] if data.is_public else np.arange(0)
        points = np.column_stack([data.cells[0][rows], self.answers[: len(rows)]])
        return {
            "frames": [*frames[:: math.ceil(len(frames) / FRAMES) or 1], self.frame(-1)],
            "cells": [CELLS, len(range(0, CELLS, UNIT_EVERY))],
            "inputs": [name[:24] for name in data.preparation.schema.numbers],
            "shows_inputs": data.num_features == len(self.shape),
            "target": data.outcome.name[:24],
            "classes": data.label_names,
            "colours": PALETTE,
            "low": self.low.tolist(),
            "high": self.high.tolist(),
            "range": [*map(float, self.range)],
            "points": points[np.isfinite(points).all(axis=1)].round(4).tolist(),
        }


def _as_bytes(shares: Tensor) -> str:
    values = (255 * shares.nan_to_num(0.5).clamp(0, 1)).round().to(torch.uint8)
    return base64.b64encode(values.contiguous().numpy().tobytes()).decode()


class Film(Callback):
    """Most frames are early ones, where most happens."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self._camera: Camera | None = None

    def finished(self, module: LightningModule, data: Any) -> dict[str, Any]:
        camera = self._camera or Camera.of(module, data)  # a resumed run may have no step left
        return camera.film(self.frames) if camera else {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        self._camera = Camera.of(pl_module, data) if trainer.is_global_zero else None
        total = LENGTH_IF_UNKNOWN if math.isinf(total_steps(trainer)) else total_steps(trainer)
        steps = {round(total * share**2.5) for share in np.linspace(0, 1, FRAMES)}
        self._steps = steps - {frame["step"] for frame in self.frames} if self._camera else set()
        self.on_train_batch_end(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if (step := trainer.global_step) in self._steps and self._camera:
            self._steps.remove(step)
            if self._camera.module.members.any_finite():
                self.frames.append(self._camera.frame(step))

    def state_dict(self) -> dict[str, Any]:
        return {"frames": self.frames}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.frames = state_dict["frames"]
