"""How a search went."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from litmlp.report.plots.style import BLUE, GREY, ORANGE, literal, new_figure


def search_history(
    finished: dict[int, float], pruned: dict[int, float], best: list[float], metric: str
) -> Figure:
    """Scores by trial number. `best` has the best score so far after each finished trial."""
    figure, (axes,) = new_figure(size=(6.4, 4.0))
    axes.scatter(list(finished), list(finished.values()), color=BLUE, label="finished")
    axes.step(list(finished), best, where="post", color=ORANGE, label="best so far")
    if pruned:
        axes.scatter(list(pruned), list(pruned.values()), color=GREY, marker="x", label="pruned")
    axes.set(title="Search history", xlabel="trial", ylabel=literal(metric))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend()
    return figure
