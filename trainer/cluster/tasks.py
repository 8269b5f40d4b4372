"""A task is a piece of work that any one worker can do. `Team.run` deals tasks out, and skips those that are stored."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from trainer import codec
from trainer.errors import RetryableError

R = TypeVar("R")
_SMALL_BYTES = 32 << 10  # A stored result that is larger is neither sent to the other workers nor kept in memory.


class ResultStore(Protocol):
    """A ResultStore keeps the results of tasks by name, where all workers and later attempts can read them."""

    def load(self, name: str) -> bytes | None:
        """Return the result of this name, or None if there is none."""

    def save(self, name: str, result: bytes) -> None:
        """Store a result, which must appear whole or not at all."""

    def mark_used(self, names: Sequence[str]) -> None:
        """Keep these results from being pruned."""


@dataclass(eq=False)
class Task(Generic[R]):
    """A Task is a function whose result does not depend on who calls it, or when. `codec` must be able to encode that.

    With a `store`, the task is done only once, so its `name` must stand for all that decides the result.
    """

    work: Callable[[], R]
    store: ResultStore | None = None
    name: str = ""
    title: str = ""  # for the log
    kept: list[R] | None = field(default=None, init=False)  # None until it is done; then its result, unless large

    def do(self) -> None:
        """Work the result out and store it, unless it is stored already."""
        if not self.store:
            self.kept = [self.work()]
            return
        if stored := self.store.load(self.name):
            with suppress(ValueError):  # A full disk or a crash can leave a result cut short.
                result = codec.loads(stored)
                self.kept = [result] if len(stored) <= _SMALL_BYTES else []
                return
        encoded = codec.dumps(self.work())
        self.store.save(self.name, encoded)
        self.kept = [codec.loads(encoded)] if len(encoded) <= _SMALL_BYTES else []

    def result(self) -> R:
        """Return the result, on any worker of the team that has run the task. A large one is read from the store."""
        assert self.kept is not None, "The task has not been run."
        if self.kept:
            return self.kept[0]
        assert self.store
        if (stored := self.store.load(self.name)) is None:
            raise RetryableError(f"The stored result {self.name} is gone. Run again, and it is made anew.")
        result: R = codec.loads(stored)
        return result
