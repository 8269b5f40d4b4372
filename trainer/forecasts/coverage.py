"""This module reports what `predict` leaves out, or predicts with a caveat, with one log line for each reason."""

import itertools
import secrets
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer.codec import Array
from trainer.data.frame import id_parts
from trainer.data.prepare import Prepared
from trainer.data.tables import show_id
from trainer.forecasts import tables
from trainer.monitoring import log
from trainer.words import counted

_NAMED = 3  # series or rows in a log line


@dataclass(frozen=True)
class Reason:
    """A Reason says why a series or row has no prediction, or has one with a caveat, and what to do about it."""

    name: str
    text: str  # `{columns}` stands for the columns at fault
    remedy: str
    left_out: bool = True

    def naming(self, columns: list[str]) -> str:
        """Return the text with the names of the columns at fault filled in."""
        return self.text.replace("{columns}", ", ".join(map(repr, columns)))


@dataclass
class _Tally:
    count: int = 0
    named: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)


class Covered(TypedDict):
    """Covered holds what one task has noted, for another Coverage to `absorb`."""

    tallies: list[tuple[dict[str, Any], dict[str, Any]]]  # the fields of each reason, and of its tally
    left_out: pa.Table


class Coverage:
    """Coverage counts the series or rows for each reason, and lists those that are left out.

    The list is kept on disk, since a job without a window can leave out any number of rows.
    """

    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self._job = prepared, prepared.job
        self._tallies: dict[Reason, _Tally] = {}
        self._spool: Path = prepared.cache.scratch / f"left-out-{secrets.token_hex(8)}"
        self._spool.write_bytes(b"")
        weakref.finalize(self, self._spool.unlink, missing_ok=True)
        keys = self._job.columns.series if len(self._job.columns.series) > 1 else ("series",)
        of_rows = [("file", pa.string()), ("line", pa.int64())]
        place = [(name, pa.string()) for name in keys] if self._job.window else of_rows
        self._schema = pa.schema([*place, ("reason_" if "reason" in keys else "reason", pa.string())])

    def add_series(self, reason: Reason, series: Array, faults: Mapping[str, Array] | None = None) -> None:
        """Note a reason for these series. `faults` has a mask for each column, of the series that it is at fault in."""
        self.add_ids(reason, self._prepared.series.ids.take(series), faults)

    def add_ids(self, reason: Reason, ids: pa.Array, faults: Mapping[str, Array] | None = None) -> None:
        """Note a reason for the series with these ids, which the data need not have."""
        if len(ids):
            named = [show_id(each) for each in ids.take(pc.bottom_k_unstable(ids, _NAMED)).to_pylist()]
            self._add(reason, list(id_parts(self._job, ids).values()) or [ids], named, faults or {})

    def add_rows(self, reason: Reason, files: pa.Array, lines: Array, faults: Mapping[str, Array]) -> None:
        """Note a reason for the rows at these files and lines. `faults` has a mask of rows for each column."""
        if len(lines):
            named = [f"{files[row].as_py()}, line {lines[row]}" for row in np.argsort(lines)[:_NAMED].tolist()]
            self._add(reason, [files, pa.array(lines)], named, faults)

    def _add(self, reason: Reason, place: list[pa.Array], named: list[str], faults: Mapping[str, Array]) -> None:
        count = len(place[0])
        self._count(reason, _Tally(count, named, [name for name, at_fault in faults.items() if at_fault.any()]))
        if reason.left_out:
            masks = np.stack([*faults.values(), np.zeros(count, bool)], 1)  # The last serves if there are no faults.
            kinds, which = np.unique(masks, axis=0, return_inverse=True)
            texts = [reason.naming(list(itertools.compress(faults, kind))) for kind in kinds]
            with self._spool.open("ab") as file:
                file.write(pa.record_batch([*place, pa.array(texts).take(which)], self._schema).serialize())

    def _count(self, reason: Reason, more: _Tally) -> None:
        tally = self._tallies.setdefault(reason, _Tally())
        tally.count += more.count
        tally.named = sorted(tally.named + more.named)[:_NAMED]
        tally.columns = list(dict.fromkeys(tally.columns + more.columns))

    def state(self, with_list: bool) -> Covered:
        """Return all that has been noted. The list of what is left out is empty unless it is asked for."""
        tallies = [(asdict(reason), asdict(tally)) for reason, tally in self._tallies.items()]
        left_out = pa.Table.from_batches(self._listed() if with_list else [], self._schema)
        return Covered(tallies=tallies, left_out=left_out)

    def absorb(self, covered: Covered) -> None:
        """Add what has been noted of other series or rows."""
        for reason, tally in covered["tallies"]:
            self._count(Reason(**reason), _Tally(**tally))
        with self._spool.open("ab") as file:
            file.writelines(batch.serialize() for batch in covered["left_out"].to_batches())

    def _listed(self) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(self._spool)) as file:
            yield from (pa.ipc.read_record_batch(each, self._schema) for each in pa.ipc.MessageReader.open_stream(file))

    def count(self, name: str | None = None) -> int:
        """Return how many series or rows were left out: in all, or for the reason with this name."""
        tallies = self._tallies.items()
        return sum(each.count for reason, each in tallies if reason.left_out and name in (None, reason.name))

    def _message(self, reason: Reason) -> str:
        tally = self._tallies[reason]
        what = f"{tally.count:,} series" if self._job.window else counted(tally.count, "row")
        more = "; ..." if tally.count > len(tally.named) else ""
        what += f" ({'; '.join(tally.named)}{more})"
        what = "the data" if self._job.window and not self._job.columns.series else what
        outcome = "No prediction" if reason.left_out else "Predicted"
        return f"{outcome} for {what}: {reason.naming(tally.columns)}. {reason.remedy}"

    def messages(self) -> list[str]:
        """Return one message for each reason, with a count, a few examples and the remedy."""
        return [self._message(reason) for reason in self._tallies]

    def of_left_out(self, but: str) -> list[str]:
        """Return the messages of the reasons that leave anything out, but for the one with this name."""
        return [self._message(reason) for reason in self._tallies if reason.left_out and reason.name != but]

    def log(self) -> None:
        """Log one warning for each reason."""
        for reason, tally in self._tallies.items():
            why = reason.naming(tally.columns)
            log.warning(self._message(reason), what=", ".join(tally.named), reason=why, count=tally.count)

    def write(self, to: str) -> None:
        """Write a table of each series or row that was left out, with its reason."""
        tables.write(map(pa.table, self._listed()), self._schema, to)
