"""A finding says what is odd about the data. Rows that were refused, and those that were accepted, are stored."""

from dataclasses import asdict, dataclass
from typing import Any

from trainer import storage
from trainer.data.timeline import LATEST
from trainer.errors import check_format
from trainer.storage import layout

FORMAT = 1  # of the stored decisions


@dataclass(frozen=True)
class Span:
    """A Span is a column's values from the time `first` to `last`, which are about `factor` times the usual ones."""

    column: str
    first: int
    last: int
    factor: float = 1


@dataclass(frozen=True)
class Finding:
    """A Finding says in words what is odd, with its files, times and series."""

    text: str
    time: int = LATEST  # the newest that it concerns, so that a night reports only what is new
    refuses: Span | None = None  # the values, if they are unfit to forecast from


@dataclass(frozen=True)
class Decisions:
    """Decisions hold what earlier nights have refused, and what `--force` has accepted."""

    refused_after: int | None = None  # While a refusal stands, all rows after this time are checked again.
    accepted: tuple[Span, ...] = ()

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Decisions":
        """Return the decisions that were stored as this."""
        return cls(stored.get("refused_after"), tuple(Span(**each) for each in stored.get("accepted", ())))

    @classmethod
    def load(cls, output: str | None) -> "Decisions":
        """Return the decisions that are stored under an output."""
        if not output or not (stored := storage.read_json(_url(output))):
            return cls()
        check_format(stored["format"], FORMAT, _url(output))
        return cls.from_json(stored)

    def store(self, output: str) -> None:
        """Store the decisions under an output."""
        storage.write_json(_url(output), {"format": FORMAT} | asdict(self))


def _url(output: str) -> str:
    return storage.join(output, layout.TRACKING, layout.DECISIONS)
