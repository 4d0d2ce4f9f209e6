"""What a network needs to know of the data before it can be built."""

from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

from torch import nn

from litmlp.errors import LitmlpError
from litmlp.networks import Layout
from litmlp.tables import Outcome
from litmlp.tables.targets import outcome_from_dict

PASS_SIZES = "Pass them, as in LitMLP(sizes=Sizes.of(data)), or train with litmlp.fit."


@dataclass(frozen=True)
class Sizes:
    """The inputs and the target.

    Args:
        num_features: The network's first argument.
        outcome: The target, which decides the task and the number of outputs.
        folds: Each of them gets its own members.
        forward_folds: How many of the folds only validate, on later rows, for the others.
        layout: For a table, which features are continuous and which stand for labels.
        weighted: Whether the rows have weights.
    """

    num_features: int
    outcome: Outcome
    folds: int = 1
    forward_folds: int = 0
    layout: Layout | None = None
    weighted: bool = False

    @classmethod
    def of(cls, data: Any) -> Self:
        if not (hasattr(type(data), "outcome") or hasattr(data, "outcome")):
            raise LitmlpError(
                "LitMLP takes its sizes from a DataModule that has num_features and outcome. "
                "Give one, or pass LitMLP(sizes=Sizes(num_features, outcome))."
            )
        layout = data.preparation.layout if hasattr(data, "preparation") else None
        folds = getattr(data, "fold_count", 1), getattr(data, "forward_folds", 0)
        weighted = getattr(data, "has_weights", False)
        return cls(data.num_features, data.outcome, *folds, layout, weighted)

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        layout = state["layout"] and Layout(**state["layout"])
        return replace(cls(**state), outcome=outcome_from_dict(state["outcome"]), layout=layout)


class NotBuilt(nn.Module):
    """Stands in for the network, so that code which needs it too soon does not find it empty."""

    def forward(self, *_: Any, **__: Any) -> NoReturn:
        raise LitmlpError(f"The network is not built yet, for lack of its sizes. {PASS_SIZES}")

    parameters = __getitem__ = forward
