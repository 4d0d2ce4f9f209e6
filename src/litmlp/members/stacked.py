"""Several networks in one `Stack`. Member k belongs to fold k % folds."""

from collections.abc import Callable
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from litmlp.data.folds import PADDING
from litmlp.errors import LitmlpError
from litmlp.members.gathering import from_all_ranks, marked
from litmlp.members.single import Members, at_least_float32, weights_or_ones
from litmlp.networks.stack import Stack, per_member
from litmlp.tasks import Evaluation, Task
from litmlp.tasks.base import weighted_mean
from litmlp.tasks.evaluation import MemberScores

# Members times rows in one pass without gradients, which bounds its memory.
EVALUATED_AT_ONCE = 32_768
ROWS_IN_CPU_CACHE = 512  # passes of more rows take up to twice as long for each
COUPLED_STEP_MESSAGE = (
    "This training_step does not compute a separate loss for each member: with members or folds, "
    "self(x) is their mean prediction. Return super().training_step(batch, batch_idx), and "
    "customise forward, --model.loss or the batch; call self(x) only under torch.no_grad(). "
    "Or train one network, with --model.members 1 and --data.folds 1."
)


def band_tags(name: str) -> list[str]:
    """The names under which the members' 10th, 50th and 90th percentiles are logged."""
    return [f"members/{name.replace('/', '_')}_{part}" for part in ("p10", "median", "p90")]


class StackedMembers(Members):
    """In time order, the first `forward_folds` only validate. The others train on all rows, keep
    their weights of the step at which those validated best, and alone give the predictions."""

    def __init__(self, stack: Stack, folds: int, forward_folds: int = 0) -> None:
        super().__init__(stack.network)
        self.forward_folds = forward_folds
        self.stack, self.folds, self.count = stack, folds, stack.size
        self.ensembles = 1  # a sweep stacks several, which must not learn of each other's scores
        self._losses: Tensor | None = None  # (members,), from the latest step
        self.is_in_custom_step = False  # whether a subclass's `training_step` is running
        self.has_member_losses = False  # whether that step has called `loss`

    @property
    def delivered(self) -> Tensor:
        living = self.stack.living
        fold = torch.arange(self.count, device=living.device) % self.folds
        return living & (fold >= self.forward_folds)

    def compute_logits(self, module: nn.Module, features: Tensor) -> Tensor:
        return self.run_stack(module.net, self.expand(features))  # type: ignore[arg-type]

    def run_stack(self, net: nn.Module, features: Tensor) -> Tensor:
        """Map `(members, rows, ...)` to `(members, rows, outputs)`."""
        return net(features)

    def expand(self, features: Tensor) -> Tensor:
        """`(rows, ...)` or, with folds, `(folds, rows, ...)` to `(members, rows, ...)`."""
        repeated = features.expand(self.count // self.folds, *features.shape)
        return repeated if self.folds == 1 else repeated.flatten(0, 1)

    def total_loss(
        self, task: Task, logits: Tensor, targets: Tensor, weights: Tensor | None
    ) -> Tensor:
        if self.folds > 1:
            logits = logits.unflatten(0, (-1, self.folds))  # (repeats, folds, rows, outputs)
        losses = task.training_losses(logits, targets, weights)
        self._losses = losses.detach()
        self.has_member_losses = True
        # The sum gives each member the gradient that it would get alone. A mean would shrink it.
        return losses.sum()

    def mean_loss(self, loss: Tensor) -> Tensor:
        losses = self.each_loss(loss).flatten()
        counts = self.stack.living & losses.isfinite()
        return losses.where(counts, 0).sum() / counts.sum()

    def clip(
        self, module: LightningModule, optimizer: Optimizer, limit: float, by: str | None
    ) -> None:
        if by == "value":
            super().clip(module, optimizer, limit, by)
        else:
            self.stack.clip_gradient_norms(limit)

    def predict(self, task: Task, net: nn.Module, features: Tensor) -> Tensor:
        if self.is_in_custom_step and torch.is_grad_enabled():
            raise LitmlpError(COUPLED_STEP_MESSAGE)
        return task.average(self.each_logits(features[None]), self.delivered)

    def each_logits(self, features: Tensor) -> Tensor:
        """`(folds, rows, ...)`, or `(1, rows, ...)` for all, to `(members, rows, outputs)`."""
        features = features.expand(self.count // len(features), *features.shape).flatten(0, 1)
        if self.stack.training:  # in one piece, which BatchNorm needs
            return self.run_stack(self.stack, features)
        rows = max(1, EVALUATED_AT_ONCE // self.count)
        parts = features.split(min(rows, ROWS_IN_CPU_CACHE) if features.is_cpu else rows, dim=1)
        logits = [at_least_float32(self.run_stack(self.stack, part)) for part in parts]
        return torch.cat(logits, dim=1)

    def for_export(self, task: Task, module: nn.Module) -> Callable[[Tensor], Tensor]:
        living = self.delivered.nonzero().flatten().tolist()
        everyone = torch.ones(len(living), dtype=torch.bool)
        return lambda rows: task.decode(task.average(self.stack.some(living, rows), everyone))

    def outputs(self, module: nn.Module, batch: Any) -> tuple[Tensor, ...]:
        features, targets = batch
        if (rows := getattr(batch, "rows", None)) is not None:  # each fold has its own
            return marked(
                (self.each_logits(features), targets, weights_or_ones(batch, 2), rows), batch
            )
        logits = self.each_logits(features[None])
        return marked((logits, targets[None], weights_or_ones(batch, 1)[None]), batch)

    def evaluate(self, task: Task, outputs: list[tuple[Tensor, ...]]) -> Evaluation:
        """Each row's answer comes from the living members of its fold, which never trained on it."""
        self.stack.drop_diverged()
        living = self.stack.living.cpu()
        joined = (torch.cat(parts, dim=1) for parts in zip(*from_all_ranks(outputs), strict=True))
        logits, targets, weights, *given = joined
        rows = given[0] if given else torch.arange(logits.shape[1])[None]  # (folds, rows)
        folds, is_real = len(rows), rows != PADDING
        logits = logits.unflatten(0, (-1, folds))  # (repeats, folds, rows, outputs)
        has_rows = is_real.any(dim=1).repeat(self.count // folds)
        counted = living & has_rows if given else self.delivered.cpu()
        included = counted.view(-1, folds)
        is_answered = is_real & included.any(dim=0)[:, None]
        ensemble = task.average(logits, included)[is_answered]  # (rows, outputs)
        positions, order = rows[is_answered].sort()
        scores = {
            name: finish(weighted_mean(values.where(is_real, 0), weights * is_real)).flatten()
            for name, (values, finish) in task.row_scores(logits, targets).items()
        }
        scores = {k: each.where(has_rows, self._means(each, counted)) for k, each in scores.items()}
        targets, weights = targets[is_answered][order], weights[is_answered][order]
        members = MemberScores(scores, living, counted)
        return Evaluation(task, ensemble[order], targets, weights, positions, members)

    def _means(self, values: Tensor, counted: Tensor) -> Tensor:
        """For each member, the mean over the counted ones of its ensemble."""
        values, counted = values.view(self.ensembles, -1), counted.view(self.ensembles, -1)
        return weighted_mean(values.where(counted, 0), counted).repeat_interleave(values.shape[1])

    def each_loss(self, loss: Tensor) -> Tensor:
        assert self._losses is not None  # `ValidateCustomStep` has checked a subclass's step
        return self._losses

    def each(self, weight: Tensor) -> Tensor:
        return weight[self.stack.living]

    def summarise(self, name: str, values: Tensor) -> dict[str, Tensor]:
        """The living members' mean, their median, and the limits within which 80% of them lie."""
        living = values.cpu()[self.stack.living.cpu()].double()
        limits = living.quantile(torch.tensor([0.1, 0.5, 0.9], dtype=torch.float64))
        return {name: living.mean(), **dict(zip(band_tags(name), limits, strict=True))}

    def any_finite(self, losses: Tensor | None = None) -> bool:
        self.stack.drop_diverged(losses)
        validating = self.stack.living & ~self.delivered if self.forward_folds else self.delivered
        return bool(self.delivered.any() & validating.any())

    def update_best(self, best: dict[str, Tensor], new: dict[str, Tensor], better: Tensor) -> None:
        for name, value in new.items():
            is_stacked = name in best and name.startswith("net.")
            value = value.cpu()
            best[name] = value.where(per_member(better, value), best[name]) if is_stacked else value

    def without_diverged(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        if not self.delivered.any():  # then the earlier weights are all there is
            return weights
        name = min((name for name in weights if name.endswith(".alive")), key=len)
        return weights | {name: self.stack.living.cpu().to(weights[name].dtype)}
