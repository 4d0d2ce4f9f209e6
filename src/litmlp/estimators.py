"""The default table model as scikit-learn estimators."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
import yaml
from lightning.pytorch.plugins.environments import LightningEnvironment
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from litmlp.checkpoint import AtomicCheckpointIO
from litmlp.config.recipes import TABLE
from litmlp.data import Table
from litmlp.data.splitting import FOLDS
from litmlp.inference.predictor import Predictor
from litmlp.models import LitMLP
from litmlp.networks import TabularMLP
from litmlp.runs.fit import fit
from litmlp.tables import Notes
from litmlp.tables.columns import Kind
from litmlp.tables.distinct import as_text
from litmlp.tables.frames import as_table
from litmlp.tables.names import unused_name


class _Estimator(BaseEstimator):
    """Trains on every row it is given, as `fit --data.test_size 0` does. None means its default.

    Args:
        kinds: Kinds for columns that would be guessed wrongly, such as `{"zip": "category"}`.
        decimal: The decimal mark, for strings like 1,234.
        day_first: Whether 01/02/2024 is the first of February.
        threshold: For two classes: a probability, `f1` or `recall:0.8`.
        loss: For a regression: `mae`, `huber`, `poisson` or `tweedie`.
        log_target: Whether to train a regression on the target's logarithm.
        interval: The level of a regression's `predict_interval`, such as 0.9.
    """

    def __init__(
        self,
        *,
        hidden: Sequence[int] | None = None,
        dropout: float | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        max_epochs: int | None = None,
        batch_size: int | None = None,
        folds: int | None = None,
        members: int = 1,
        kinds: dict[str, Kind] | None = None,
        decimal: Literal[".", ","] | None = None,
        day_first: bool | None = None,
        threshold: float | str = 0.5,
        loss: str = "auto",
        log_target: bool = False,
        interval: float | None = None,
        accelerator: str = "cpu",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.hidden = hidden
        self.dropout = dropout
        self.lr = lr
        self.weight_decay = weight_decay
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.folds = folds
        self.members = members
        self.kinds = kinds
        self.decimal = decimal
        self.day_first = day_first
        self.threshold = threshold
        self.loss = loss
        self.log_target = log_target
        self.interval = interval
        self.accelerator = accelerator
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags

    def _given(self, *names: str) -> dict[str, Any]:
        """Those that are set. A grid of settings often holds NumPy's numbers, not Python's."""
        values = {name: np.asarray(getattr(self, name)).tolist() for name in names}
        return {name: value for name, value in values.items() if value is not None}

    def _frame(self, rows: Any, *, fitting: bool) -> pd.DataFrame:
        if isinstance(rows, pd.DataFrame):
            validate_data(self, rows, reset=fitting, skip_check_array=True)
            frame = rows.rename(columns=str)
        else:
            array = validate_data(self, rows, reset=fitting, dtype=None, ensure_all_finite=False)
            frame = pd.DataFrame(array).infer_objects().add_prefix("x")
        if fitting:
            self._columns = list(frame.columns)
        return frame.set_axis(self._columns, axis="columns")

    def _fit(self, rows: Any, y: Any, targets: list[Any], weights: Any, task: Any) -> Self:
        frame = self._frame(rows, fitting=True)
        check_consistent_length(frame, *targets, weights)
        if len(frame) < 2:
            raise ValueError(f"Training needs two or more rows, got n_samples={len(frame)}.")
        names = getattr(y, "columns", [getattr(y, "name", None) or "target"] * len(targets))
        added: dict[str, Any] = {}
        for place, (name, values) in enumerate(zip(names, targets, strict=True)):
            numbered = f"y{place}" if len(targets) > 1 and not hasattr(y, "columns") else str(name)
            added[unused_name(numbered, [*frame, *added])] = values
        target, weight = list[str | int](added), None
        if weights is not None:
            weight = unused_name("sample_weight", [*frame, *added])
            added[weight] = weights
        # An array's columns have no names to go by, so none of them is taken for an identifier.
        numbers = (
            [] if isinstance(rows, pd.DataFrame) else [*map(str, frame.select_dtypes("number"))]
        )
        kinds: dict[str, Kind] = dict.fromkeys(numbers, "number")
        data = Table(
            target=target,
            task=task,
            weight=weight,
            test_size=0.0,
            kinds=kinds | (self.kinds or {}),
            **self._given("batch_size", "folds", "decimal", "day_first", "log_target"),
        )
        counted = len(frame) if weights is None else max(int((weights > 0).sum()), 2)
        if counted < (self.folds or FOLDS):
            data.folds = counted
        data.frame = as_table(
            pd.concat([frame, pd.DataFrame(added, frame.index)], axis=1),
            data.read_options([]),
            Notes(),
        )
        model = self._model()
        seed = self.random_state
        devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        with torch.random.fork_rng(devices):
            torch.manual_seed(
                seed
                if isinstance(seed, int | np.integer)
                else check_random_state(seed).randint(2**31)
            )
            self._checkpoint = self._train(model, data)
        # Only what predicting needs is kept: no rows and no Trainer, so that pickles are small.
        kept = Table(**self._given("decimal", "day_first"))
        kept.load_state_dict(data.state_dict())
        model.trainer = None
        # In float64, where not even rounding makes a row's answer depend on the size of its batch.
        self.predictor_ = Predictor(model.double().eval(), kept)
        return self

    def _model(self) -> LitMLP:
        defaults = yaml.safe_load(TABLE.read_text())["model"]["init_args"]
        optimizer = defaults["optimizer"]["init_args"] | self._given("lr", "weight_decay")
        return LitMLP(
            network=partial(TabularMLP, **self._given("hidden", "dropout")),
            optimizer=partial(torch.optim.AdamW, **optimizer),
            averaging=defaults["averaging"],
            patience=defaults["patience"],
            **self._given("members", "threshold", "loss", "interval"),
        )

    def _train(self, model: LitMLP, data: Table) -> dict[str, Any]:
        """Returns the checkpoint."""
        memory = _InMemory()
        fit(
            model,
            data,
            seed_everything=False,
            splits=(),
            save=False,
            verbose=False,
            accelerator=self.accelerator,
            plugins=[memory, LightningEnvironment()],  # which no cluster's variables can confuse
            **self._given("max_epochs"),
        )
        model.trainer.save_checkpoint("", weights_only=True)
        return memory.checkpoint

    def _outputs(self, rows: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.predictor_.outputs(self._frame(rows, fitting=False))

    def save(self, path: str | Path) -> None:
        """Write a checkpoint for `litmlp.load`, and for predict, export and test --input."""
        check_is_fitted(self)
        AtomicCheckpointIO().save_checkpoint(self._checkpoint, path)


class Classifier(ClassifierMixin, _Estimator):
    __doc__ = _Estimator.__doc__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label, tags.target_tags.multi_output = True, False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A 2-D `y` has a column of two classes for each target, and may have missing values."""
        weights, columns = _weights(sample_weight), _columns(y, dtype=None)
        check_consistent_length(*columns, weights)
        counted = [each[pd.notna(each) & (weights is None or weights > 0)] for each in columns]
        for labels in counted:
            check_classification_targets(pd.Series(labels).infer_objects())
        self._classes = [np.unique(labels) for labels in counted]
        texts = [[as_text(label).strip() for label in each] for each in self._classes]
        if any("" in each or len(set(each)) < len(each) for each in texts):
            raise ValueError(
                f"The labels in y must differ by more than spaces, got {self._classes}."
            )
        # As a category, every label is a class: none is merged, and none means "missing".
        self._fit(X, y, [*map(pd.Categorical, columns)], weights, "classification")
        parts = zip(self.predictor_.data.outcome.parts, texts, strict=True)
        self._places = [np.array([*map(part.labels.index, each)]) for part, each in parts]
        self.classes_ = self._classes[0] if len(columns) == 1 else self._classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """For several targets, as in `MLPClassifier`: the probability of each one's second class."""
        outputs = self._outputs(X)
        if len(self._places) == 1:
            return outputs[:, self._places[0]]
        return outputs[:, [2 * k + places[1] for k, places in enumerate(self._places)]]

    def predict(self, X: Any) -> np.ndarray:
        probabilities = torch.from_numpy(self._outputs(X))
        chosen = self.predictor_.task.choose(probabilities).reshape(len(probabilities), -1).numpy()
        each = zip(self._classes, self._places, chosen.T, strict=True)
        labels = [classes[places.argsort()[own]] for classes, places, own in each]
        return labels[0] if len(labels) == 1 else np.column_stack(labels)


class Regressor(RegressorMixin, _Estimator):
    __doc__ = _Estimator.__doc__

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A 2-D `y` has a column for each target, and may have missing values."""
        columns = _columns(y, dtype=float, warn=False)
        return self._fit(X, y, columns, _weights(sample_weight), "regression")

    def predict(self, X: Any) -> np.ndarray:
        decoded = torch.from_numpy(self._outputs(X))
        return self.predictor_.task.choose(decoded).numpy()

    def predict_interval(self, X: Any) -> np.ndarray:
        """The low and the high end: `(rows, 2)` or, for several targets, `(rows, targets, 2)`."""
        outputs = self._outputs(X)
        if self.interval is None:
            raise ValueError("There are no intervals. Fit a Regressor(interval=0.9).")
        ends = outputs.reshape(len(outputs), -1, 3)[..., 1:]
        return ends[:, 0] if ends.shape[1] == 1 else ends


def _columns(y: Any, dtype: type | None, *, warn: bool = True) -> list[np.ndarray]:
    if y is not None and np.asarray(y).ndim == 2 and np.asarray(y).shape[1] > 1:
        is_frame = isinstance(y, pd.DataFrame)
        each = [cells for _, cells in y.items()] if is_frame else np.asarray(y).T
        return [np.asarray(column, dtype) for column in each]
    return [check_array(column_or_1d(y, warn=warn), dtype=dtype, ensure_2d=False, input_name="y")]


def _weights(sample_weight: Any) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, dtype=float, ensure_2d=False, input_name="sample_weight")
    if weights.ndim != 1 or weights.min() < 0 or not weights.any():
        raise ValueError(
            "sample_weight must be one weight for each row, none negative and not all zero."
        )
    return weights


class _InMemory(AtomicCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], *_: Any, **__: Any) -> None:
        self.checkpoint = checkpoint
