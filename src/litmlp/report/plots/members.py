"""Each member's own decision boundary, side by side."""

import math

import numpy as np
import torch
from matplotlib.figure import Figure

from litmlp.report.ensemble import each_members_outputs, solved_members
from litmlp.report.plots.boundary import Plane
from litmlp.report.plots.style import new_figure

MOST_SHOWN = 64
CELLS = 50
GAP = 6
MOST_MARKED_POINTS = 10


def member_boundaries(plane: Plane) -> Figure:
    solved = solved_members(plane.module, plane.data)
    features = plane.data.preparation.encode(*plane.grid(CELLS), torch.float64)
    probabilities, living = each_members_outputs(plane.module, features)
    shown = np.flatnonzero(living)[:MOST_SHOWN]
    probabilities = probabilities[shown]
    across, pitch = math.ceil(math.sqrt(len(shown))), CELLS + GAP
    sheet = np.ones((math.ceil(len(shown) / across) * pitch, across * pitch, 3))
    positions, classes = plane.training_points
    offsets = (positions - plane.low) / (plane.high - plane.low) * (CELLS - 1)
    corners = [
        (place % across * pitch + GAP // 2, place // across * pitch + GAP // 2)
        for place in range(len(shown))
    ]
    for member, each, (left, top) in zip(shown, probabilities, corners, strict=True):
        if solved is not None and not solved[member]:
            sheet[top - 2 : top + CELLS + 2, left - 2 : left + CELLS + 2] = 0
        sheet[top : top + CELLS, left : left + CELLS] = plane.shading(
            each.reshape(CELLS, CELLS, -1)
        )[::-1]

    figure, (axes,) = new_figure(size=(7.0, 7.4))
    axes.imshow(sheet, interpolation="bilinear")
    if len(classes) <= MOST_MARKED_POINTS:
        x, y = np.concatenate(
            [(left, top + CELLS - 1) + offsets * (1, -1) for left, top in corners]
        ).T
        axes.scatter(x, y, s=120 / across, c=np.tile(plane.colours[classes], (len(shown), 1)), lw=0)
    title = f"Decision boundaries of {len(shown)} of {plane.members} members"
    if solved is not None:
        title += (
            f"\n{solved.sum()} of {plane.members} solved it; a black frame marks one that did not"
        )
    axes.set_title(title)
    axes.set_axis_off()
    return figure
