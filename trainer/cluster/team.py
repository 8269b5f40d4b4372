"""Workers share work and results through a `Team`."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from trainer.errors import ShardfitError, error_named

T = TypeVar("T")
R = TypeVar("R")


class Team:
    """A Team is the workers of a run, as one of them sees it.

    This class is a team of one, and `LinkedTeam` is a team of several. All workers must call the methods that exchange
    values in the same order.
    """

    rank = 0
    size = 1

    @property
    def is_chief(self) -> bool:
        """Whether this is the first worker, which does the work that is done only once."""
        return self.rank == 0

    def reduce(self, value: T, combine: Callable[[list[T]], R]) -> R:
        """Wait for every worker, and give all of them what `combine` makes of their values. Values travel as JSON.

        Only the result is sent back, so the bytes grow with the workers and not with their square.
        """
        return combine([value])

    def gather(self, value: T) -> list[T]:
        """Wait for every worker, and return all their values in order of rank."""
        return self.reduce(value, list)

    def check(self, wait: float = 0) -> None:
        """Raise the error that has ended another worker, if one comes within `wait` seconds."""

    def from_chief(self, work: Callable[[], T]) -> T:
        """Run `work` on the chief, and return its result on every worker.

        A ShardfitError from it is raised on every worker too, so that they stay in step.
        """
        try:
            outcome: list[Any] = [work() if self.is_chief else None, None]
        except ShardfitError as error:
            with contextlib.suppress(ShardfitError):  # a peer that is lost meanwhile must not hide the cause
                self.gather([None, [type(error).__name__, str(error)]])
                error.on_all_workers = True
            raise
        result: T
        result, failure = self.gather(outcome)[0]
        if failure:
            shared = error_named(*failure)
            shared.on_all_workers = True
            raise shared
        return result

    def map(self, work: Callable[[T], R], items: Sequence[T], threads: int = 1) -> list[R]:
        """Share the items among the workers, run `work` on each, and return all results in order on every worker."""
        shares = self.gather(list(threaded(work, items[self.rank :: self.size], threads)))
        return [shares[index % self.size][index // self.size] for index in range(len(items))]

    def run_of(self, count: int) -> range:
        """Return this worker's contiguous share of `range(count)`."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)


def threaded(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Yield `work(item)` for each item in order, computed in threads at most `threads` items ahead of the consumer."""
    if threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
