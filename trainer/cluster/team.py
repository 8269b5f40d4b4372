"""Workers share work and results through a `Team`."""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypedDict, TypeVar

from trainer import codec
from trainer.cluster import signals
from trainer.cluster.tasks import Task
from trainer.errors import InputError, ShardfitError, error_named
from trainer.monitoring import kube, log

T = TypeVar("T")
R = TypeVar("R")
_LOGGED_SECONDS = 0.2  # A shorter task gets no line of its own.


class _Report(TypedDict):
    """A _Report is what a worker tells the others of the tasks that it took. A task goes by its place in the list."""

    names: str  # a hash of all the tasks' names
    kept: list[tuple[int, list[Any]]]
    errors: list[tuple[int, str, str]]  # with the name of the error's class, and its message
    warnings: list[str]


class Team:
    """A Team is the workers of a run, as one of them sees it.

    This class is a team of one, and `LinkedTeam` is a team of several. All workers must call the methods that exchange
    values in the same order.
    """

    rank = 0
    size = 1

    def __init__(self, within: "Team | None" = None) -> None:
        self._within = within

    def alone(self) -> "Team":
        """Return a team of this worker alone, for the work within a task. It still fails when this team does."""
        return Team(self)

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
        if self._within:
            self._within.check(wait)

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
            raise _on_all_workers(error_named(*failure))
        return result

    def run(self, what: str, tasks: Sequence[Task[R]], threads: int = 1) -> Iterator[R]:
        """Do the tasks, and return their results in order, on every worker. `what` names the work in the log.

        Each worker takes the next task when it falls free, so the longest should come first. With `threads`, it takes
        that many at once. If tasks raise an InputError, all workers raise that of the first.
        """
        todo = [task for task in tasks if task.kept is None]
        stores = {id(task.store): task.store for task in todo if task.store}
        if self.is_chief:
            for store in stores.values():
                store.mark_used([task.name for task in todo if task.store is store])
        report = _Report(names=codec.digest([task.name for task in todo]), kept=[], errors=[], warnings=[])
        raised: dict[int, InputError] = {}

        def do(place: int) -> None:
            signals.check()
            self.check()
            try:
                self._do(todo[place], f"{what}, task {place + 1} of {len(todo)}")
            except InputError as error:
                raised[place] = error
                report["errors"].append((place, type(error).__name__, str(error)))
            else:
                report["kept"].append((place, todo[place].kept or []))

        with log.tasks(what, len(todo), partial(kube.post_event, "Tasks")) as phase:
            with log.collected_warnings(withheld=not self.is_chief) as warnings:
                deque(threaded(do, self._dealt(phase, lambda: bool(raised)), threads), 0)
            report["warnings"] = [] if self.is_chief else warnings
            reports = self.gather(report)
        if any(each["names"] != report["names"] for each in reports):
            raise ShardfitError(f"The workers are out of step: they have different tasks for {what!r}.")
        if self.is_chief:
            for warning in dict.fromkeys(text for each in reports for text in each["warnings"]):
                log.warning(warning)
        if errors := [error for each in reports for error in each["errors"]]:
            place, name, message = min(errors)
            raise _on_all_workers(raised.get(place) or error_named(name, message))
        for place, kept in (pair for each in reports for pair in each["kept"]):
            todo[place].kept = kept
        return (task.result() for task in tasks)

    def _do(self, task: Task[R], title: str) -> None:
        began = time.monotonic()
        with log.working_on(f"{title}: {task.title}" if task.title else title):
            task.do()
            if self.size > 1 and (seconds := time.monotonic() - began) >= _LOGGED_SECONDS:
                log.detail(f"Finished a task in {seconds:.1f} s")

    def _dealt(self, phase: log.Phase, has_failed: Callable[[], bool]) -> Iterator[int]:
        """Yield the places of the tasks that this worker gets, until none is left or one has failed on any worker."""
        for place in itertools.takewhile(lambda _: not has_failed(), range(phase.total or 0)):
            yield place
            phase.advance()


def _on_all_workers(error: ShardfitError) -> ShardfitError:
    error.on_all_workers = True
    return error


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
