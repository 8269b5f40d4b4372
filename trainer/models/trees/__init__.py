"""This package is the model of gradient-boosted trees, for plain rows and for windows.

Start with `Trees` below, which fits the trees with scikit-learn and shares them among all steps and targets.
`features.py` and `drivers.py` make the columns that they split on, and `forest.py` runs them in TensorFlow.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trainer.codec import Array
from trainer.data.examples import window_of
from trainer.models.changes import onsets
from trainer.models.loss import is_relative
from trainer.models.solved import Solved, TrainingSample
from trainer.models.spec import Spec
from trainer.models.trees import features
from trainer.models.trees.forest import LEAVES, Forest, as_booster
from trainer.pipeline.views import WEIGHT
from trainer.tensorflow_import import tf


class Budget(NamedTuple):
    """A Budget says how much the trees may spend on a fit."""

    rounds: int
    rows: int


MOST_ROWS = 250_000  # of one forest at the usual effort
_BUDGETS = {"quick": Budget(60, 40_000), "normal": Budget(200, MOST_ROWS), "best": Budget(600, 400_000)}
_CONTINUING_ROUNDS, _FEWEST_ROWS = 120, 80_000  # at the usual effort
_READ_FOR_ROW = 1000  # the most input values that are read for each row of the budget
_MOST_TREES, _MOST_VALUES = 4000, 30_000_000
_ROWS_OF_EXAMPLE = 4  # about how many rows are taken from each example, if the budget does not allow all
_BINS = 255
_RARE = 10  # rows; a category with fewer counts as missing
_UNSEEN_LOGIT = -20  # of a class that the sample lacks
_LOSSES = {"mae": "absolute_error", "huber": "absolute_error", "pinball": "quantile"}


class Trees(Solved):
    """A Trees model has one booster for each quantile and for the mean, or a single booster for all classes."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._budget = self._budget_of(spec.model.effort)
        classes, levels = len(spec.preprocessing.classes), spec.model.quantiles
        self.rounds = max(1, min(self._budget.rounds, _MOST_TREES // (classes or len(levels) or 1)))
        self.outputs, self.learns_mean = spec.width, spec.preprocessing.learns_mean
        self._levels: list[float | None] = [*(levels or [0.5])]  # one for each booster
        if self.learns_mean:
            self._levels.append(None)
        trees = sum(map(self._rounds_for, self._levels)) * (classes if classes > 2 else 1)
        self.forest = Forest(trees, self.outputs)
        self.ranks = {
            name: self.learnt(f"ranks_{index}", codes)
            for index, (name, codes) in enumerate(spec.categories.items())
            if not spec.fields[name].is_list
        }
        self.rows = (window_of(spec.job).horizon, len(spec.job.columns.target))  # of an example
        # Labels are compressed by arcsinh, which preserves quantiles, so that high peaks need no extra rounds.
        self.compressed = spec.job.continues_targets and spec.job.loss in _LOSSES

    def _budget_of(self, effort: str) -> Budget:
        if effort != "normal" or not self.spec.job.continues_targets:
            return _BUDGETS[effort]
        # Windows overlap, and a second copy of a value, from another origin, gains little.
        values = int(self.spec.preprocessing.scalers["target"].count.sum())
        return Budget(_CONTINUING_ROUNDS, min(max(values, _FEWEST_ROWS), MOST_ROWS))

    def _features(self, inputs: Mapping[str, Any]) -> features.Features:
        return features.of(self.spec, inputs)

    def _rounds_for(self, level: float | None) -> int:
        """Return the boosting rounds for a quantile level, or for the mean if it is None. The median gets most."""
        return -(-self.rounds // {0.5: 1, None: 2}.get(level, 4))

    def call(self, inputs: Mapping[str, Any]) -> Any:
        """Return the trees' predictions for a batch, on the scaled target."""
        found = self._features(inputs)
        ranks = {name: tf.convert_to_tensor(each) for name, each in self.ranks.items()}
        ranked = [tf.gather(ranks[name], codes) for name, codes in found.categories.items()]
        parts = [tf.where(each > 0, each, np.nan) for each in ranked] + found.numbers
        values = tf.reshape(self._predict(parts), (-1, *self.rows, self.outputs))
        is_compressed = np.arange(self.outputs) < (self.outputs - self.learns_mean) * self.compressed
        values = found.level + found.spread * tf.where(is_compressed, tf.sinh(values), values)
        return tf.reshape(values, (-1, *self.spec.output_shape))

    def _predict(self, parts: list[Any]) -> Any:
        """Return the forest's predictions, [rows, outputs], in chunks that are small enough for the CPU's cache."""
        size, examples = max(1, 4096 // int(np.prod(self.rows))), tf.shape(parts[0])[0]
        chunks = tf.maximum(-(-examples // size), 1)

        def one(index: Any, results: Any) -> tuple[Any, Any]:
            chosen = [part[index * size : (index + 1) * size] for part in parts]
            whole = [
                tf.tile(part, (1, self.rows[0] // part.shape[1], self.rows[1] // part.shape[2], 1)) for part in chosen
            ]
            rows = tf.reshape(tf.concat(whole, -1), (-1, sum(part.shape[-1] for part in parts)))
            return index + 1, results.write(index, tf.transpose(self.forest.predict(tf.transpose(rows))))

        results = tf.TensorArray(tf.float32, chunks, infer_shape=False, element_shape=(None, self.outputs))
        return tf.while_loop(lambda index, _: index < chunks, one, (0, results), parallel_iterations=1)[1].concat()

    def solve(self, sample: TrainingSample) -> None:
        """Fit the boosters."""
        import sklearn.ensemble  # noqa: F401  (its threads can be limited only once it is loaded)
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1):  # sums taken in another order could choose another split
            rows, labels, spreads, weights = self.table(sample)
            boosters = [as_booster(*each) for each in self.boosters(rows, labels, spreads, weights)]
        is_unseen = ~np.isin(np.arange(self.outputs), labels) & self.spec.job.classifies
        self.forest.take(boosters, is_unseen * float(_UNSEEN_LOGIT))

    def table(self, sample: TrainingSample) -> tuple[Array, Array, Array, Array]:
        """Return a seeded sample of rows with their labels, spreads and weights, and store the categories' ranks."""
        job, generator = self.spec.job, np.random.RandomState(self.seed)
        budget, pieces = self._budget.rows, []
        sample = sample.at_most(budget // min(int(np.prod(self.rows)), _ROWS_OF_EXAMPLE), budget * _READ_FOR_ROW)

        def tensors(batch: Mapping[str, Any]) -> list[Any]:
            found = self._features(batch)
            return [found.level, found.spread, *found.categories.values(), *found.numbers]

        for batch, parts in sample.applied(self.spec, tensors):
            target = batch["target"].reshape(-1, *self.rows)
            weights = batch.get(WEIGHT, np.ones(len(target))).reshape(len(target), -1, 1)
            known = target >= 0 if job.classifies else ~np.isnan(target)
            known &= ~onsets(self.spec, batch).reshape(target.shape)
            wanted = min(budget, _MOST_VALUES // sum(part.shape[-1] for part in parts)) * len(target) / sample.size
            places = np.nonzero(known & (generator.rand(*target.shape) * known.sum() < wanted))
            picked = [np.broadcast_to(part, (*target.shape, part.shape[-1]))[places] for part in parts]
            own = np.stack([np.broadcast_to(weights, target.shape)[places], target[places]], 1)
            pieces.append(np.concatenate([own, *picked], 1, dtype=np.float32))
        table = np.concatenate(pieces)
        labels, spreads, rows = (table[:, 1] - table[:, 2]) / table[:, 3], table[:, 3], table[:, 4:]
        labels = np.arcsinh(labels) if self.compressed else labels
        for column, ranks in zip(rows.T, self.ranks.values(), strict=False):
            codes = column.astype(int)
            order = _ranks(codes, ranks.shape[0], labels, len(self.spec.preprocessing.classes))
            ranks.assign(order)
            column[:] = np.where(order > 0, order, np.nan)[codes]
        rows[:, np.isnan(rows).all(0)] = 0  # the library refuses a column without values
        _round_to_bins(rows)
        return rows, labels, spreads, table[:, 0]

    def boosters(self, rows: Array, labels: Array, spreads: Array, weights: Array) -> list[tuple[Any, Sequence[int]]]:
        """Fit scikit-learn's models on a table, and return each with the numbers of its outputs."""
        return [self._booster(place, rows, labels, spreads, weights) for place in range(len(self._levels))]

    def _booster(
        self, place: int, rows: Array, labels: Array, spreads: Array, weights: Array
    ) -> tuple[Any, Sequence[int]]:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        job, level = self.spec.job, self._levels[place]
        if job.classifies:
            model = HistGradientBoostingClassifier(**self._settings(self.rounds, len(rows), len(rows)))
            model.fit(rows, labels.astype(int), unless_even(weights))
            return model, model.classes_[-model.n_trees_per_iteration_ :]
        loss = _LOSSES.get(job.loss, "squared_error") if level else "squared_error"
        labels = np.sinh(labels) if self.compressed and not level else labels
        weights = self._weighted(weights, spreads, 2 if loss == "squared_error" else 1)
        if job.continues_targets and is_relative(job, self.spec.preprocessing) and loss == "squared_error":
            # No jump after a flat past should dominate.
            damped = 100 / np.maximum(labels**2, 100) if level else np.minimum(spreads / np.median(spreads), 1) ** 2
            weights = weights * damped
        # A leaf that holds only the copies of a few values has no outer quantiles. The band would be narrow and
        # erratic, and calibration would then multiply its noise.
        values = len(rows) if level in (None, 0.5) else self.spec.preprocessing.scalers["target"].count.sum()
        settings = self._settings(self._rounds_for(level), len(rows), int(np.clip(values, 1, len(rows))))
        if level is None:  # Squared errors are soon learnt by heart, so the mean goes half as far.
            settings["learning_rate"] = min(0.3, 7 / settings["max_iter"])
        model = HistGradientBoostingRegressor(loss, quantile=level, **settings)
        return model.fit(rows, labels, unless_even(weights)), [place]

    def _weighted(self, weights: Array, spreads: Array, power: int) -> Array:
        """Return the rows' weights. Unless the loss is relative, they undo the labels' division by their spreads."""
        if self.spec.job.continues_targets and not is_relative(self.spec.job, self.spec.preprocessing):
            return np.asarray(weights * (spreads / spreads.mean()) ** power)
        return weights

    def _settings(self, rounds: int, rows: int, values: int) -> dict[str, Any]:
        """Return scikit-learn's arguments. `values` counts the distinct target values that the rows repeat."""
        return {
            "max_iter": rounds,
            "learning_rate": min(0.3, (14 if values > 2000 else 7) / rounds),
            "max_leaf_nodes": int(np.clip(values**0.5 / 6, 4, LEAVES)),
            "min_samples_leaf": int(rows / values * np.clip(values // 20, 1, 50 if self.spec.job.window else 20)),
            "max_features": 0.4,
            "l2_regularization": 1.0,
            "early_stopping": False,
            "random_state": self.seed,
        }


def unless_even(weights: Array) -> Array | None:
    """Return the weights, or None if all are the same, since the library is faster without any."""
    return weights if np.ptp(weights) else None


def _round_to_bins(rows: Array) -> None:
    """Move each value to the nearest of at most 255 in its column.

    The library bins the values anyway, but for every booster anew, and with weights that takes longer than the trees.
    It splits half way between two values, so the rounding changes no row's side.
    """
    for column in rows.T:
        is_finite = np.isfinite(column)
        ordered = np.sort(column[is_finite])
        if len(np.unique(ordered)) > _BINS:
            kept = np.unique(ordered[((np.arange(_BINS) + 0.5) / _BINS * len(ordered)).astype(int)]).astype(float)
            column[is_finite] = kept[np.searchsorted((kept[1:] + kept[:-1]) / 2, column[is_finite])]


def _ranks(codes: Array, size: int, labels: Array, classes: int) -> Array:
    """Return each category's rank by its mean label, counted from 1, or 0 for a rare category.

    Among several classes, the order is along the direction in which the categories differ most.
    """
    counts = np.bincount(codes, minlength=size)
    sums = np.zeros((size, min(classes, 64) or 1))
    places = labels.astype(int) % sums.shape[1]
    np.add.at(sums, (codes, places), 1 if classes else labels)
    means = (sums - counts[:, None] * sums.sum(0) / len(codes)) / (counts[:, None] + _RARE)
    scores = means @ np.linalg.eigh((means.T * counts) @ means)[1][:, -1]
    return np.where(counts >= _RARE, 1 + np.argsort(np.argsort(scores, kind="stable")), 0).astype(np.float32)
