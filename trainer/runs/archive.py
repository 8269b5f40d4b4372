"""The archive of issued forecasts has one Parquet file for each origin, which warehouses read in place.

Such readers take every file that they find, so `forecasts/` holds nothing else, not even for a moment. A forecast
that another replaces is first copied to `tracking/replaced/`, and is then replaced by compare-and-swap.
"""

import hashlib
import io
import re
from dataclasses import asdict, dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainer import codec, storage
from trainer.config.times import DAY, MILLION
from trainer.data.timeline import Step
from trainer.errors import InputError, RetryableError, check_format
from trainer.forecasts import predictions
from trainer.forecasts.table import Role, column_names
from trainer.storage import layout

FORMAT = 1
ORIGIN, VERSION, BASELINE = "origin", "version", "issued_baseline"  # the roles that an issue adds
_KEY = b"shardfit.issue"
_GROUP_ROWS = 1 << 17  # The writer holds a row group several times over.
_ATTEMPTS = 20
_ROUNDING = 1e-5  # Other batches or processors change a forecast by less than this share of its usual size.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

ByRole = dict[Role, pa.Array]
Outcome = Literal["stored", "unchanged", "replaced", "superseded"]


@dataclass(frozen=True)
class Issue:
    """An Issue says when a forecast was made, and by which model. It is stored in the file's metadata."""

    origin: int
    version: int
    run_id: str
    baseline: str  # the name of the baseline
    started: float  # when the files were listed, in seconds since 1970
    first_issued: float  # when this origin first had a forecast


@dataclass(frozen=True)
class Stored:
    """A Stored is an origin's file as a listing shows it, before it is opened."""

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
        """Return the files beside the archive: replaced forecasts, scores and their page."""
        return storage.OwnFiles(storage.join(self.output, layout.TRACKING), layout.ISSUED[layout.TRACKING])

    def url(self, name: str) -> str:
        """Return where the forecast of the origin with this name is."""
        return self.files.url(f"origin={name}", "forecast.parquet")

    def origins(self, step: Step) -> list[Stored]:
        """Return the stored origins, oldest first, without opening any."""
        named = {entry.url.split("/")[-2].removeprefix("origin="): entry for entry in self.files.entries()}
        found = [Stored(name, _time_named(name, step), entry) for name, entry in named.items()]
        return sorted(found, key=lambda each: each.origin)

    def read(self, name: str) -> tuple[Issue, ByRole]:
        """Return the forecast of the origin with this name."""
        return _parsed(storage.read(self.url(name)), self.url(name))

    def store(self, name: str, issue: Issue, columns: ByRole) -> tuple[Outcome, Issue, ByRole]:
        """Store a forecast unless it is there already. Return what happened, and the forecast that now counts.

        Of two different forecasts, the one whose files were listed later counts, whichever run ends first. The other is
        kept aside.
        """
        url = self.url(name)
        for _ in range(_ATTEMPTS):
            if found := storage.read_versioned(url):
                earlier, theirs = _parsed(found[0], url)
                if _same(columns, theirs):
                    return "unchanged", earlier, theirs
                if earlier.started > issue.started:
                    self._set_aside(name, _file(issue, columns))
                    return "superseded", earlier, theirs
                self._set_aside(name, found[0])
                issue = replace(issue, first_issued=earlier.first_issued)
            if storage.swap(url, _file(issue, columns), found[1] if found else None, self.tracking.folder):
                return "replaced" if found else "stored", issue, columns
        raise RetryableError(f"Cannot store {url}: other commands keep changing it. Run again.")

    def _set_aside(self, name: str, data: bytes) -> None:
        url = self.tracking.url("replaced", f"origin={name}", f"{hashlib.sha256(data).hexdigest()[:16]}.parquet")
        storage.swap(url, data, None, self.tracking.folder)


def _file(issue: Issue, columns: ByRole) -> bytes:
    """Return the file's bytes. Its readers ignore case, and take the column `origin` from the folder's name."""
    ours = {(ORIGIN,): "origin_time"} | {role: f"{role[1]}:baseline" for role in columns if role[0] == BASELINE}
    names, taken = [], {ORIGIN}
    for role, usual in zip(columns, column_names(list(columns)), strict=True):
        name = ours.get(role, usual)
        while name.casefold() in taken:
            name += "_"
        names.append(name)
        taken.add(name.casefold())
    metadata = {_KEY.decode(): codec.dumps({"format": FORMAT} | asdict(issue))} | predictions.describing(columns)
    file = io.BytesIO()
    pq.write_table(pa.table(list(columns.values()), names, metadata=metadata), file, _GROUP_ROWS)
    return file.getvalue()


def _parsed(data: bytes, url: str) -> tuple[Issue, ByRole]:
    try:
        stored = codec.loads((pq.read_schema(pa.BufferReader(data)).metadata or {})[_KEY])
        check_format(stored.pop("format"), FORMAT, url)
        return Issue(**stored), predictions.columns_of(pa.BufferReader(data))
    except (pa.ArrowException, OSError, KeyError):
        raise InputError(f"{url} is damaged, or was not written by shardfit. Restore it, or move it away.") from None


def _same(ours: ByRole, theirs: ByRole) -> bool:
    """Return whether two forecasts say the same, whichever versions made them."""

    def equal(one: pa.Array, other: pa.Array) -> bool:
        if len(one) != len(other) or not (pa.types.is_floating(one.type) and one.type == other.type):
            return bool(one.equals(other))
        values, others = (each.to_numpy(zero_copy_only=False) for each in (one, other))
        usual = np.median(np.nan_to_num(np.abs(values)))
        return bool(np.allclose(values, others, _ROUNDING, _ROUNDING * usual, equal_nan=True))

    compared = [role for role in ours if role[0] not in (VERSION, BASELINE)]
    return ours.keys() == theirs.keys() and all(equal(ours[role], theirs[role]) for role in compared)
