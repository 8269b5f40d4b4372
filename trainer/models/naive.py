"""The seasonal naive model is the simplest forecaster."""

from typing import Any

from trainer.models import past
from trainer.models.continuation import Continuation
from trainer.tensorflow_import import tf


class SeasonalNaive(Continuation):
    """A SeasonalNaive forecasts each step as the last known value at the same place in the season."""

    def forecast(self, history: Any) -> tuple[Any, Any, Any]:
        """Return the last season, repeated, and the window's spread. An unknown place takes the latest value."""
        season = self.spec.season
        level, spread = past.level_and_spread(history, self.spec.recent_steps, past.zero_of(self.spec))
        cycle = past.latest(tf.linalg.matrix_transpose(past.by_season(history, season)))[..., 0]
        cycle = past.otherwise(cycle, past.otherwise(past.latest(history), level))
        point = tf.gather(cycle, (past.steps_ahead(self.spec) - 1) % season, axis=-1)
        return point, point, spread
