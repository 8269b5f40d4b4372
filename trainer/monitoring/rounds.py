"""The progress of a backtest through its origins, or of a search through its trials."""

import time
from collections.abc import Iterator

from trainer.monitoring import kube, log
from trainer.monitoring.metrics import Metrics


class Rounds:
    def __init__(self, name: str, total: int, metrics: Metrics, is_chief: bool) -> None:
        self._name, self._total, self._metrics, self._is_chief = name, total, metrics, is_chief
        self._number, self._began, self._seconds = 0, 0.0, list[float]()
        metrics.rounds.set(total)

    def __iter__(self) -> Iterator[int]:
        """Their numbers, from 1."""
        for number in range(1, self._total + 1):
            self._metrics.round.set(number)
            self._number, self._began = number, time.monotonic()
            yield number

    def report(self, outcome: str, best: float | None) -> None:
        """Of a round that this attempt has worked through."""
        self._seconds.append(time.monotonic() - self._began)
        left = sum(self._seconds) / len(self._seconds) * (self._total - self._number)
        message = f"{self._name} {self._number}/{self._total}: {outcome}."
        if self._number < self._total:
            message += f" About {left:.0f} s left." if left < 120 else f" About {left / 60:.0f} min left."
        if best is not None:
            self._metrics.best_score.set(best)
        if self._is_chief:
            log.info(message, round=self._number, seconds_left=round(left))
            kube.post_event(self._name, message)
