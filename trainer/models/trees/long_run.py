"""These trees forecast from a series' mean over the whole window, where the usual trees start from its last steps.

They are strong where the plan and the calendar drive a series, and poor where its level wanders. So they are only a
candidate of `auto`, whose weights tell the two apart.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trainer.codec import Array
from trainer.models.trees import MOST_ROWS, Budget, Trees, features, unless_even

_BUDGETS = {"quick": Budget(100, 60_000), "normal": Budget(240, MOST_ROWS), "best": Budget(600, 400_000)}
_FEWEST_ROWS, _ROWS_OF_VALUE = 60_000, 3  # More copies of a value, each from another origin, gain little.
_BAND_ROWS, _BAND_LEAVES, _BAND_ROUNDS = 30_000, 12, 30
_WIDENING = 1.5  # The band is learnt from errors on training rows, which are smaller than those to come.


class LongRunTrees(Trees):
    """LongRunTrees spend their rounds on the median. Small boosters then learn how far each quantile lies from it."""

    def _budget_of(self, effort: str) -> Budget:
        values = int(self.spec.preprocessing.scalers["target"].count.sum())
        rounds, rows = _BUDGETS[effort]
        return Budget(rounds, min(rows, max(_FEWEST_ROWS, _ROWS_OF_VALUE * values)))

    def _rounds_for(self, level: float | None) -> int:
        return super()._rounds_for(level) if level in (None, 0.5) else _BAND_ROUNDS

    def _features(self, inputs: Mapping[str, Any]) -> features.Features:
        return features.of(self.spec, inputs, long_run=True)

    def _predict(self, parts: list[Any]) -> Any:
        sums, place = super()._predict(parts), self._levels.index(0.5)
        is_distance = np.array([level not in (None, 0.5) for level in self._levels], np.float32)
        return sums + is_distance * ((_WIDENING - 1) * sums + sums[:, place, None])

    def boosters(self, rows: Array, labels: Array, spreads: Array, weights: Array) -> list[tuple[Any, Sequence[int]]]:
        """Fit the median and any mean, and then the other quantiles on some of the median's errors."""
        from sklearn.ensemble import HistGradientBoostingRegressor

        places = {level: place for place, level in enumerate(self._levels)}
        central = [places.pop(level) for level in (0.5, None) if level in places]
        found = [self._booster(place, rows, labels, spreads, weights) for place in central]
        some = slice(None, None, -(-len(rows) // _BAND_ROWS))
        rows, weights = rows[some].copy(), self._weighted(weights, spreads, 1)[some]
        errors = labels[some] - found[0][0].predict(rows)
        rows[:, np.isnan(rows).all(0)] = 0  # the library refuses a column without values
        settings = self._settings(_BAND_ROUNDS, len(rows), len(rows))
        settings["max_leaf_nodes"] = min(settings["max_leaf_nodes"], _BAND_LEAVES)
        for level, place in places.items():
            model = HistGradientBoostingRegressor("quantile", quantile=level, **settings)
            found.append((model.fit(rows, errors, unless_even(weights)), [place]))
        return found
