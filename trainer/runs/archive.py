"""The archive of issued forecasts has one Parquet file for each origin, which warehouses read in place.

Such readers take every file that they find, so `forecasts/` holds nothing else, not even for a moment. A forecast
that another replaces is first copied to `tracking/replaced/`, and is then replaced by compare-and-swap. A file of an
earlier format is migrated in the same way, with its original in `tracking/migrated/`.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Literal, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainer import storage
from trainer.config.times import DAY, MILLION
from trainer.data.groups import SERIES_LEVEL
from trainer.data.tables import show_id
from trainer.data.timeline import Step
from trainer.errors import AccessError, InputError, RetryableError
from trainer.forecasts.table import ByRole, ids_in, places, rows_at
from trainer.monitoring import log
from trainer.runs import archive_file
from trainer.runs.archive_file import BASELINE, VERSION, Issue
from trainer.storage import layout

_ATTEMPTS = 20
_OTHER_FORM = "has earlier steps, whose columns or horizon differ from this one's"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Outcome = Literal["stored", "unchanged", "replaced", "superseded"]
_ROUNDING = 1e-5  # Other batches or processors change a forecast by less than this share of its usual size.


@dataclass(frozen=True)
class StoredForecast:
    """A StoredForecast is an origin's file as a listing shows it, before it is opened."""

    name: str  # as in its folder's name
    origin: int
    entry: storage.Entry


def name_of(origin: int, step: Step) -> str:
    """Return an origin as its folder spells it: a date, a time in UTC without colons, or a number."""
    if not step.dated:
        return f"{Decimal(origin) / MILLION:f}"
    if step.length >= DAY:
        return str((step.zone.local(np.array([origin])) // DAY).astype("datetime64[D]")[0])
    return re.sub(r"[-:]", "", str(np.datetime64(origin, "us")).removesuffix(".000000")) + "Z"


def _time_named(name: str, step: Step) -> int:
    """Return the time that a folder's name stands for. For a date, that is the day's start."""
    if name.endswith("Z"):
        return (datetime.fromisoformat(name) - _EPOCH) // timedelta(microseconds=1)
    if "-" in name[1:]:
        return int(step.zone.instants(np.array([(date.fromisoformat(name) - _EPOCH.date()).days * DAY]))[0])
    return int(Decimal(name) * MILLION)


@dataclass(frozen=True)
class Archive:
    """An Archive holds the forecasts that have been issued under an output."""

    output: str

    @property
    def files(self) -> storage.OwnFiles:
        """Return the files of the archive itself, which hold the forecast that counts for each origin."""
        return storage.OwnFiles(storage.join(self.output, layout.ARCHIVE), layout.ISSUED[layout.ARCHIVE])

    @property
    def tracking(self) -> storage.OwnFiles:
        """Return the files beside the archive: earlier forecasts, actual values, scores and their page."""
        return storage.OwnFiles(storage.join(self.output, layout.TRACKING), layout.ISSUED[layout.TRACKING])

    def url(self, name: str) -> str:
        """Return where the forecast of the origin with this name is."""
        return self.files.url(f"origin={name}", "forecast.parquet")

    def origins(self, step: Step) -> list[StoredForecast]:
        """Return the stored origins, oldest first, without opening any."""
        named = {entry.url.split("/")[-2].removeprefix("origin="): entry for entry in self.files.entries()}
        found = [StoredForecast(name, _time_named(name, step), entry) for name, entry in named.items()]
        return sorted(found, key=lambda each: each.origin)

    def read(self, name: str) -> tuple[Issue, ByRole]:
        """Return the forecast of the origin with this name."""
        footer, columns = archive_file.loads(storage.read(self.url(name)), self.url(name))
        return footer.issue, columns

    def store_stream(self, name: str, issue: Issue, pieces: Iterable[ByRole], simulates: bool) -> tuple[Outcome, Issue]:
        """Store a forecast as `store` does. It is held in memory only if another one is there to compare it with."""
        url = self.url(name)
        if found := storage.stat(url):
            earlier = archive_file.read_footer(found).issue
            if earlier.made_from == issue.made_from:
                return "unchanged", earlier
        data = archive_file.dumps(issue, pieces)
        if not found and storage.swap(url, data, None, self.tracking.folder):
            return "stored", issue
        return self.store(name, issue, archive_file.loads(data, url)[1], simulates)

    def store(self, name: str, issue: Issue, columns: ByRole, simulates: bool = False) -> tuple[Outcome, Issue]:
        """Store a forecast unless it is there already. Return what happened, and the issue that now counts.

        A forecast is never replaced by one that lacks any of its series. Of two for the same series, the one whose
        files were listed later counts, whichever run ends first. The other is kept aside.
        """
        url = self.url(name)
        for _ in range(_ATTEMPTS):
            found, ours = storage.read_versioned(url), columns
            if found:
                footer, theirs = archive_file.loads(found[0], url)
                earlier, lacking = footer.issue, _series_only_in(theirs, columns)
                if simulates:
                    ours = _with_earlier_steps(columns, theirs) or _refuse(url, _OTHER_FORM)
                # Equal inputs settle it first, since another kind of device may round far more coarsely.
                has_same_inputs = issue.made_from and issue.made_from == earlier.made_from
                if has_same_inputs or (not len(lacking) and _say_the_same(ours, theirs)):
                    return "unchanged", earlier
                is_fuller = not len(lacking) and len(_series_only_in(columns, theirs))
                if earlier.started > issue.started and not is_fuller:
                    self._set_aside("replaced", name, archive_file.dumps(issue, [columns]))
                    return "superseded", earlier
                if len(lacking):
                    _refuse(url, _lacking_text(lacking))
                self._set_aside("replaced", name, found[0])
                issue = replace(issue, first_issued=earlier.first_issued)
            if storage.swap(url, archive_file.dumps(issue, [ours]), found[1] if found else None, self.tracking.folder):
                return "replaced" if found else "stored", issue
        raise RetryableError(f"Cannot store {url}: other commands keep changing it. Run again.")

    def migrate(self, stored: Sequence[StoredForecast]) -> None:
        """Rewrite those of these files that have an earlier format, oldest first.

        So the migration has ended once the newest has today's format, and until then any command takes it up again.
        """
        count = 0
        for file in stored:
            try:
                count += self._migrate(file)
            except AccessError as error:
                log.warning(f"The archive keeps its earlier format, since it cannot be written. {error}")
                return
            except InputError as error:  # One damaged file holds up neither the others nor tonight's forecast.
                log.warning(str(error))
        if count:
            log.info(
                f"Gave the columns of {count:,} issued forecasts plain names, such as sold_q10 for sold:q0.1. "
                f"The original files are under {storage.join(self.tracking.folder, 'migrated')}."
            )

    def _migrate(self, file: StoredForecast) -> bool:
        """Rewrite one file if it has an earlier format, and say whether this call did."""
        url = file.entry.url
        if archive_file.read_footer(file.entry).format == archive_file.FORMAT:
            return False
        for _ in range(_ATTEMPTS):
            if not (found := storage.read_versioned(url)):
                return False
            footer, columns = archive_file.loads(found[0], url)
            if footer.format == archive_file.FORMAT:
                return False
            self._set_aside("migrated", file.name, found[0])
            if storage.swap(url, archive_file.dumps(footer.issue, [columns]), found[1], self.tracking.folder):
                return True
        raise RetryableError(f"Cannot migrate {url}: other commands keep changing it. Run again.")

    def _set_aside(self, folder: str, name: str, data: bytes) -> None:
        url = self.tracking.url(folder, f"origin={name}", f"{hashlib.sha256(data).hexdigest()[:16]}.parquet")
        storage.swap(url, data, None, self.tracking.folder)


def _lacking_text(series: pa.Array) -> str:
    return (
        f"has {len(series):,} series that this one lacks, such as {show_id(series[0].as_py())}. "
        "To forecast only some series, use predict --to FILE without --issue"
    )


def _refuse(url: str, why: str) -> NoReturn:
    raise InputError(
        f"No forecast is issued, since the one that is stored for this origin {why}. "
        f"To issue this one in its place, first move {url} out of the archive."
    )


def _say_the_same(ours: ByRole, theirs: ByRole) -> bool:
    """Return whether two forecasts say the same, whichever versions made them."""

    def equal(one: pa.Array, other: pa.Array) -> bool:
        if len(one) != len(other) or not (pa.types.is_floating(one.type) and one.type == other.type):
            return bool(one.equals(other))
        values, others = (each.to_numpy(zero_copy_only=False) for each in (one, other))
        usual = np.median(np.nan_to_num(np.abs(values)))
        return bool(np.allclose(values, others, _ROUNDING, _ROUNDING * usual, equal_nan=True))

    compared = [role for role in ours if role[0] not in (VERSION, BASELINE)]
    return ours.keys() == theirs.keys() and all(equal(ours[role], theirs[role]) for role in compared)


def _series_only_in(columns: ByRole, other: ByRole) -> pa.Array:
    """Return the series that the first forecast has, and the other lacks."""
    ours, theirs = (ids_in(rows_at(each, SERIES_LEVEL)).unique() for each in (columns, other))
    return ours.filter(places(ours, theirs) < 0)


def _with_earlier_steps(ours: ByRole, theirs: ByRole) -> ByRole | None:
    """Return a simulation together with the stored rows that it lacks, or None if those have another form.

    A simulation begins after each series' last known target, so it grows shorter as actual values arrive.
    """

    def keys(columns: ByRole) -> pa.Table:
        return pa.table({"series": ids_in(columns), "time": columns["time",], "step": columns["step",]})

    def form(columns: ByRole) -> object:
        return {role: column.type for role, column in columns.items()}, pc.max(columns["step",])

    numbered = keys(theirs).append_column("row", pa.array(np.arange(len(theirs["step",]))))
    gone = numbered.join(keys(ours), ["series", "time", "step"], join_type="left anti")["row"].combine_chunks()
    if not len(gone):
        return ours
    if form(ours) != form(theirs):
        return None
    both = {role: pa.concat_arrays([theirs[role].take(gone), column]) for role, column in ours.items()}
    order = pc.sort_indices(keys(both), [(name, "ascending") for name in ("series", "time", "step")])
    return {role: column.take(order) for role, column in both.items()}
