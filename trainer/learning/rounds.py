"""A round is one candidate of a blend, one origin of a backtest or one trial of a search.

All workers take each round together. The chief stores its result, so a run that is resumed goes on after it.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from trainer import codec, storage
from trainer.cluster.team import Team
from trainer.errors import check_format
from trainer.monitoring import kube, log
from trainer.monitoring.metrics import Metrics
from trainer.training.checkpoints import Checkpoints

FORMAT = 1
Result = TypeVar("Result", bound=Mapping[str, Any])


class Rounds:
    """Rounds run `count` pieces of work in turn, and store each result. `metrics` shows the progress in Prometheus."""

    def __init__(self, what: str, count: int, folder: Checkpoints, team: Team, metrics: Metrics | None = None) -> None:
        self._what, self._count, self._folder, self._team, self._metrics = what, count, folder, team, metrics
        self._number, self._seconds = 0, list[float]()

    def take(self, work: Callable[[], Result], outcome: Callable[[Result], str]) -> Result:
        """Return the stored result of the next round, or else work it out, store it, and log its `outcome`."""
        self._number += 1
        url, title = (
            storage.join(self._folder.url, f"{self._number}.json"),
            f"{self._what} {self._number} of {self._count}",
        )
        if self._metrics:
            self._metrics.rounds.set(self._count)
            self._metrics.round.set(self._number)
        result: Result
        if result := self._team.from_chief(lambda: _stored(url)):
            return result
        began, result = time.monotonic(), work()
        self._seconds.append(time.monotonic() - began)
        self._team.from_chief(lambda: self._store(url, result))
        if self._team.is_chief and self._count > 1:
            left = sum(self._seconds) / len(self._seconds) * (self._count - self._number)
            message = f"{title}: {outcome(result).rstrip('.')}."
            if self._metrics and self._number < self._count:
                message += f" About {left:.0f} s left." if left < 120 else f" About {left / 60:.0f} min left."
            log.info(message, round=self._number, seconds_left=round(left))
            kube.post_event(self._what, message)
        return result

    def _store(self, url: str, result: Mapping[str, object]) -> None:
        self._folder.check_claim()
        storage.write(url, codec.dumps({"format": FORMAT, **result}))


def _stored(url: str) -> Any:
    """Return a round's stored result. Return None if there is none, or if it is too old to state its format."""
    stored = codec.loads(storage.read(url)) if storage.stat(url) else {}
    check_format(written := stored.pop("format", 0), FORMAT, url)
    return stored if written else None
