"""What all figures share."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

# Okabe and Ito's colours, which readers with any kind of colour vision can tell apart.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#777777"
PALETTE = [BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#F0E442", "#000000"]
LONG_RUN_STEPS = 2000  # from this length on, a linear axis hides the start of a run


def colours(count: int) -> list:
    return (
        PALETTE[:count]
        if count <= len(PALETTE)
        else [*colormaps["turbo"](np.linspace(0, 1, count))]
    )


def new_figure(
    panels: int = 1, size: tuple[float, float] = (5.6, 4.4)
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(size[0] * panels, size[1]), dpi=110, layout="tight")
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: str) -> str:
    """The user's text, kept from being read as a formula."""
    return text.replace("$", r"\$")


def pixels(figure: Figure) -> np.ndarray:
    """`(height, width, 3)` bytes."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def annotate_cells(axes: Axes, values: np.ndarray, dark: np.ndarray, pattern: str) -> None:
    for (row, column), value in np.ndenumerate(values):
        colour = "white" if dark[row, column] else "black"
        size = 12 if len(values) < 5 else 8
        text = axes.text(column, row, format(value, pattern), color=colour, size=size)
        text.set(ha="center", va="center", in_layout=False)


def set_log_step_axis(axes: Axes) -> None:
    """Make the x axis logarithmic from step 1 on, and keep step 0 on it. Call this after plotting."""
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.set_xlim(0, 1.2 * max(axes.dataLim.xmax, 1))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("step (logarithmic)")


def log_scale_if_wide(axes: Axes, values: list[float], span: float = 30) -> None:
    positive = [value for value in values if value > 0]
    if positive and max(positive) > span * min(positive):
        axes.set_yscale("log", nonpositive="mask")
        # Plain labels: typesetting powers of ten takes longer than the rest of the figure.
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
