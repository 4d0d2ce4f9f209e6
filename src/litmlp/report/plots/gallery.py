"""Which figures a run gets, and writing them to `plots/` and TensorBoard."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib.figure import Figure
from PIL import Image

from litmlp.data import TabularDataModule
from litmlp.data.splits import SPLIT_NAMES
from litmlp.files import write_atomically
from litmlp.models import LitMLP
from litmlp.report.activity import activity_of
from litmlp.report.plots import columns, evaluation, training
from litmlp.report.plots.boundary import Plane
from litmlp.report.plots.layers import by_layer
from litmlp.report.plots.logged import plot_logged_metrics
from litmlp.report.plots.members import member_boundaries
from litmlp.report.plots.style import pixels
from litmlp.report.result import Result
from litmlp.tasks import Evaluation

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

MOST_TARGETS = 4

Figures = Iterable[tuple[str, Figure | None]]


def run_figures(result: Result) -> Figures:
    history, data = result.history, result.data
    best_step = result.best_steps[0] if len(result.best_steps) == 1 else None
    if not isinstance(result.model, LitMLP):
        for number, figure in enumerate(plot_logged_metrics(history, best_step), start=1):
            yield f"logged_metrics_{number}", figure
        return
    if "train/loss" in history:
        yield "learning_curves", training.learning_curves(history, best_step)
        yield "learning_curves_log", training.plot_log_learning_curves(history, best_step)
    yield "gradient_flow", training.gradient_flow(history)
    yield "layers", by_layer(history, result.activity_before, activity_of(result.model, data))
    if plane := Plane.of(result.model, data):
        yield "decision_boundary", plane.figure()
        if plane.members > 1:
            yield "member_boundaries", member_boundaries(plane)
    if not isinstance(data, TabularDataModule):
        return
    if split := result.held_out:
        yield from _evaluation_figures(result.evaluations[split], data, SPLIT_NAMES[split])
    if data.plot_columns:
        yield "missing_counts", columns.missing_counts(data)
        yield "correlations", columns.correlations(data)


def _evaluation_figures(whole: Evaluation, data: TabularDataModule, rows: str) -> Figures:
    """Of several targets, the first few get their main figure, numbered in their order."""
    for place, (prefix, part) in enumerate([*whole.parts.items()][:MOST_TARGETS], start=1):
        names = part.task.outcome.labels if prefix else data.label_names
        scored = evaluation.Scored.of(part, names, f"{prefix[:-1]}, {rows}" if prefix else rows)
        for name in part.task.figures[: 1 if prefix else None]:
            yield name + f"_{place}" * bool(prefix), getattr(evaluation, name)(scored)


def draw(
    figures: Figures, writer: "SummaryWriter | None" = None, step: int = 0
) -> dict[str, bytes]:
    """Each figure is drawn once, for its file, TensorBoard and the page."""
    images = {}
    for name, figure in figures:
        if figure is None:
            continue
        image, content = pixels(figure), io.BytesIO()
        Image.fromarray(image).save(content, "png", compress_level=3)
        images[name] = content.getvalue()
        if writer:
            writer.add_image(f"plots/{name}", image, step, dataformats="HWC")
    return images


def save_figures(
    figures: Figures, folder: Path, writer: "SummaryWriter | None" = None, step: int = 0
) -> dict[str, bytes]:
    folder.mkdir(exist_ok=True)
    images = draw(figures, writer, step)
    for name, png in images.items():
        write_atomically(folder / f"{name}.png", png)
    return images
