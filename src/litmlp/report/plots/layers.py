"""Gradients, activations and dead units by layer. The axes are the same in every run."""

import numpy as np
from matplotlib.figure import Figure

from litmlp.callbacks.curves import History
from litmlp.report.activity import Activity
from litmlp.report.plots.style import BLUE, GREY, new_figure

LEAST_GRADIENT, LEAST_SPREAD = 1e-8, 1e-7


def by_layer(history: History, before: Activity, after: Activity) -> Figure | None:
    curves = [
        [*curve.values()] for name, curve in history.items() if name.startswith("gradient_norm/")
    ]
    if not (before and after and curves):
        return None
    figure, (gradients, spreads, dead) = new_figure(3, size=(3.3, 3.6))
    moments = (("at the start", GREY, 0, before), ("after training", BLUE, -1, after))
    for label, colour, place, activity in moments:
        hidden = np.arange(1, len(activity["dead"]) + 1)
        norms = np.clip([curve[place] for curve in curves], LEAST_GRADIENT, None)
        gradients.plot(np.arange(1, len(norms) + 1), norms, "o-", color=colour, label=label)
        spreads.plot(hidden, np.clip(activity["spread"], LEAST_SPREAD, None), "o-", color=colour)
        dead.plot(hidden, 100 * np.array(activity["dead"]), "o-", color=colour)
    for axes, title, least in (
        (gradients, "Gradient norm", LEAST_GRADIENT),
        (spreads, "Spread of activations", LEAST_SPREAD),
    ):
        axes.set(
            title=title, yscale="log", ylim=(least / 2, 100), yticks=10.0 ** np.arange(-6, 3, 2)
        )
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    dead.set(title="Dead units, %", ylim=(-3, 103))
    for axes, count in (gradients, len(curves)), (spreads, len(hidden)), (dead, len(hidden)):
        axes.set(xticks=range(1, count + 1, 1 + count // 10), xlim=(0.5, count + 0.5))
        axes.set_xlabel("layer, from the input" if axes is gradients else "hidden layer")
        axes.grid(alpha=0.25)
    gradients.legend(fontsize="small")
    return figure
