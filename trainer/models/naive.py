"""The seasonal naive: each step repeats the last known one at its place in the season."""

from typing import Any

from trainer.models import past
from trainer.models.continuation import Continuation
from trainer.tensorflow_import import tf


class SeasonalNaive(Continuation):
    def forecast(self, history: Any) -> tuple[Any, Any]:
        season = self.spec.season
        level, spread = past.level_and_spread(history, self.spec.recent_steps, past.zero_of(self.spec))
        cycle = past.latest(tf.linalg.matrix_transpose(past.by_season(history, season)))[..., 0]
        cycle = past.otherwise(cycle, past.otherwise(past.latest(history), level))
        return tf.gather(cycle, (past.steps_ahead(self.spec) - 1) % season, axis=-1), spread
