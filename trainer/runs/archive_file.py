"""An issued forecast is stored as a Parquet file whose columns have names that any warehouse takes.

The metadata says what each column holds, so shardfit itself never goes by the names. Format 1 differs only in the
names, which were those of `predict`.
"""

import itertools
import re
import tempfile
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from trainer import codec, storage
from trainer.errors import InputError, check_format
from trainer.forecasts import predictions
from trainer.forecasts.table import ByRole, Role, column_names
from trainer.storage.entries import TooShortError

FORMAT = 2
ORIGIN, VERSION, BASELINE = "origin", "version", "issued_baseline"  # the roles that an issue adds
_KEY = b"shardfit.issue"
_GROUP_ROWS = 1 << 17  # The writer holds a row group several times over.
_LONGEST_NAME = 240  # Athena takes 255 characters.
_UNREADABLE = (pa.ArrowException, OSError, KeyError)


@dataclass(frozen=True)
class Issue:
    """An Issue says when a forecast was made, and by which model. It is stored in the file's metadata."""

    origin: int
    version: int
    run_id: str
    baseline: str  # the name of the baseline
    started: float  # when the files were listed, in seconds since 1970
    first_issued: float  # when this origin first had a forecast
    made_from: str = ""  # a hash of the model, the job and the data; format 1 has none


@dataclass(frozen=True)
class Footer:
    """A Footer is what a file says of itself, without its rows."""

    format: int
    issue: Issue
    rows: int


def dumps(issue: Issue, pieces: Iterable[ByRole]) -> bytes:
    """Return the bytes of the file of a forecast, which comes some rows at a time."""
    pieces = iter(pieces)
    columns = next(pieces)
    metadata = {_KEY.decode(): codec.dumps({"format": FORMAT} | asdict(issue))} | predictions.describing(columns)
    names = _names(list(columns))
    schema = pa.table(list(columns.values()), names, metadata=metadata).schema
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with tempfile.TemporaryFile() as file:  # The sort behind `pieces` frees its memory before the bytes need theirs.
        with pq.ParquetWriter(file, schema, use_dictionary=repeating) as writer:
            for each in itertools.chain([columns], pieces):
                writer.write_table(pa.table(list(each.values()), names), _GROUP_ROWS)
        file.seek(0)
        return file.read()


def loads(data: bytes, url: str) -> tuple[Footer, ByRole]:
    """Return what a file of any format holds."""
    try:
        return _footer(data, url), predictions.columns_of(pa.BufferReader(data))
    except _UNREADABLE:
        raise InputError(f"{url} is damaged, or was not written by shardfit. Restore it, or move it away.") from None


def read_footer(file: storage.Entry) -> Footer:
    """Read only the end of a file, unless it has changed since it was listed."""
    with suppress(TooShortError, *_UNREADABLE):
        length = int.from_bytes(storage.read(file.url, max(file.size - 8, 0), 4), "little")
        return _footer(storage.read(file.url, max(file.size - 8 - length, 0)), file.url)
    return loads(storage.read(file.url), file.url)[0]


def _footer(end: bytes, url: str) -> Footer:
    described = pq.read_metadata(pa.BufferReader(end))
    stored = codec.loads((described.metadata or {})[_KEY])
    written = stored.pop("format")
    check_format(written, FORMAT, url)
    return Footer(written, Issue(**stored), described.num_rows)


def _names(roles: list[Role]) -> list[str]:
    """Return a plain name for each role. Warehouses ignore case, and take the column `origin` from the folder's name.

    A name that is taken gets an underscore. Those that are plain as they stand come first, and the others in the
    order of their spelling, so that a column has the same name at every origin.
    """
    wanted = {role: _wanted(role) for role in roles}
    unchanged = [role for role in roles if _plain(wanted[role]) == wanted[role]]
    names, taken = {}, {ORIGIN}
    for role in [*unchanged, *sorted(set(roles) - set(unchanged))]:
        name = _plain(wanted[role])
        while name.lower() in taken:
            name += "_"
        names[role] = name
        taken.add(name.lower())
    return [names[role] for role in roles]


def _wanted(role: Role) -> str:
    """Return the column's name in `predict`, but with a quantile's level as a percentage."""
    if role == (ORIGIN,):
        return "origin_time"
    if role[0] == BASELINE:
        return f"{role[1]}:baseline"
    if role[0] in ("quantile", "sum_quantile"):
        role = (*role[:2], f"{(Decimal(role[2]) * 100).normalize():f}")
    return column_names([role])[0]


def _plain(name: str) -> str:
    """Spell a name in ASCII letters, digits and `_`. Accents are dropped, and other letters become their code point."""
    bare = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    spelt = re.sub(r"[^\x00-\x7f]", lambda found: f"u{ord(found[0]):04x}", re.sub(r"\W", "_", bare))
    return (f"_{spelt}" if spelt[:1].isdigit() else spelt)[:_LONGEST_NAME]
