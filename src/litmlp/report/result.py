"""What `litmlp.fit` returns, and what every report is rendered from."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning import LightningModule

from litmlp.callbacks.curves import History
from litmlp.data.splits import Split
from litmlp.metric_modes import MetricMode
from litmlp.report.table import data_notes
from litmlp.tasks import Evaluation


@dataclass(repr=False)
class Result:
    """A trained model, and how well it does.

    Args:
        scores: As in metrics.json, such as `scores["test/accuracy"]`.
        model: With the weights that were scored.
        evaluations: For a LitMLP, the logits and targets of each split that was scored.
        folder: The run folder, if one was written.
        history: For each curve, its value by step.
        steps: How many were trained.
        best_steps: The step whose weights each member kept. Empty if they are the last weights.
        monitor: The metric that selected those steps.
        metric_modes: For each metric whose direction the run's objects declare, `min` or `max`.
        settings: As in config.yaml.
        outputs_before: The untrained outputs on the data's example rows.
        activity_before: The untrained hidden layers, as `report.activity` measures them.
        film: For one or two features, the frames of the network as it learnt.
        has_events: Whether the run was logged for TensorBoard.
    """

    scores: dict[str, float]
    model: LightningModule
    data: Any
    evaluations: dict[Split, Evaluation]
    folder: Path | None = None
    history: History = field(default_factory=dict)
    steps: int = 0
    best_steps: list[int] = field(default_factory=list)
    monitor: str | None = None
    metric_modes: dict[str, MetricMode] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    outputs_before: list[list[float]] | None = None
    activity_before: dict[str, list[float]] = field(default_factory=dict)
    film: dict[str, Any] = field(default_factory=dict)
    has_events: bool = False

    @cached_property
    def notes(self) -> list[str]:
        """What was left out of the data or changed in it, and what deserves a check."""
        return data_notes(self.data)

    @property
    def held_out(self) -> Split | None:
        """The evaluated split that says most about new rows."""
        splits: tuple[Split, ...] = ("test", "val", "train")
        return next((split for split in splits if split in self.evaluations), None)

    def _repr_html_(self) -> str:
        """A notebook shows the page."""
        from litmlp.report.page.rendering import PAGE, in_a_frame
        from litmlp.report.page.run import run_page
        from litmlp.report.plots.gallery import draw, run_figures

        if self.folder and (self.folder / PAGE).exists():
            return in_a_frame((self.folder / PAGE).read_text("utf-8"))
        return in_a_frame(run_page(self, draw(run_figures(self))))

    def __repr__(self) -> str:
        split = self.held_out or "test"
        shown = (f"{k} {v:.4g}" for k, v in self.scores.items() if k.startswith(f"{split}/"))
        return f"<Result {', '.join([*shown][:2])}{f', in {self.folder}' if self.folder else ''}>"
