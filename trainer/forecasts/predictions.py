"""This module writes forecasts to a file. Their rows are gathered and sorted on disk, so memory stays bounded."""

import itertools
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainer import codec, storage
from trainer.codec import Array
from trainer.config.holidays import holiday_caveat
from trainer.data.partition.pieces import missing
from trainer.data.prepare import Prepared
from trainer.data.timeline import EARLIEST
from trainer.errors import check_format
from trainer.forecasts import tables
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.table import Role, Tabulator, blanked, column_names, rows_of
from trainer.monitoring import log

FORMAT = 1  # of the metadata of a Parquet file of forecasts
_SORTING_MEMORY = "400MB"
_PIECE_ROWS = 1 << 16


class Predictions:
    """Predictions collect the rows of forecasts on disk, and then write them as one sorted file.

    Until then the columns are named c0, c1 and so on, so that no user's text becomes part of the SQL.
    """

    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self._job, self._tabulator = prepared, prepared.job, Tabulator(prepared)
        self._folder = prepared.cache.scratch / secrets.token_hex(8)
        self._folder.mkdir()
        self._caveat = ""
        self._spooled: list[Path] = []

    def gather(self, forecasts: Iterable[Forecast], origin: int | None = None) -> int:
        """Add these forecasts, and return their number of rows. An `origin` becomes a column, and sorts first."""
        path = self._folder / f"predicted-{len(self._spooled)}"
        if count := _spool((self._rows(each, origin) for each in forecasts if len(each)), path):
            self._spooled.append(path)
        return count

    def share(self, url: str) -> None:
        """Store what was gathered, if anything was, for another process to `join`."""
        if len(self._spooled) > 1:
            pieces = (pa.table(each) for path in self._spooled for each in pq.ParquetFile(path).iter_batches())
            _spool(pieces, self._folder / "shared")
            self._spooled = [self._folder / "shared"]
        if self._spooled:
            storage.upload(self._spooled[0], url)

    def join(self, urls: Iterable[str]) -> None:
        """Add the rows that other processes stored with `share`. A missing file means that there were none."""
        for url in filter(storage.stat, urls):
            self._spooled.append(self._folder / f"joined-{len(self._spooled)}")
            storage.download(url, self._spooled[-1])

    def _rows(self, forecast: Forecast, origin: int | None) -> pa.Table:
        examples, columns = forecast.examples, self._tabulator.columns(forecast)
        if examples.actual is None and not self._caveat:
            times = examples.times.ravel()
            self._caveat = self._prepared.step.doubt(times) or holiday_caveat(self._job.columns.holidays, times)
            if self._caveat:
                log.warning(self._caveat)
        rows = rows_of(forecast)
        times = examples.times[rows, np.arange(len(rows)) % examples.times.shape[1]]
        if origin is not None:
            columns["origin",] = self._tabulator.clock.column(np.full(len(rows), origin))
        assert examples.files is not None
        place = self._place(examples.series[rows], times, examples.files[rows], examples.lines)
        place["sample"] = columns.get(("sample",), np.zeros(len(rows), np.int64))
        values = {f"c{index}": column for index, column in enumerate(columns.values())}
        return pa.table(place | values | {"origin": np.full(len(rows), origin or 0)}, metadata=describing(columns))

    def _place(self, series: Array, times: Array, files: Array, lines: Array | None) -> dict[str, Any]:
        """Return the keys of the data row that a prediction is for. Without a time column, they include its file."""
        if self._job.window and self._job.columns.time:
            files = np.zeros_like(files)
        return {"series": series, "file": files, "position": times if lines is None else lines}

    def _actuals(self) -> Iterator[pa.Table]:
        """Yield every row's targets, named t0, t1 and so on, with the keys of `_place`."""
        for frame in map(self._prepared.frame, range(len(self._prepared.blocks))):
            lines = None if self._job.window else frame["line"]
            columns = self._place(frame.series, frame["time"], frame["file"], lines)
            for index, name in enumerate(self._job.columns.target):
                columns[f"t{index}"] = blanked(frame.target(name), missing(frame.target(name)))
            yield pa.table(columns).filter(frame["own"])

    def _order(self) -> str:
        """Return the order of the rows: by series, path, time and step, with the totals last; or by file and line."""
        if not self._job.window:
            return "c0, c1"
        keys = max(len(self._job.columns.series), 1)
        series = [f"greatest(series, {len(self._prepared.series) - 1})", *(f"c{index}" for index in range(keys))]
        return ", ".join([*series, "file", "sample", "position", f"c{keys + 1}"])

    def write(self, to: str, look_up_actuals: bool = False) -> None:
        """Write the file. `look_up_actuals` adds the observed value wherever the data has one, if it has any."""
        types = _described(pq.read_schema(self._spooled[0]))
        selected, spooled = {role: f"c{index}" for index, role in enumerate(types)}, {"predicted": self._spooled}
        if look_up_actuals and self._prepared.last_time > EARLIEST:
            spooled["actual"] = [self._folder / "actual"]
            _spool(self._actuals(), self._folder / "actual")
            roles = list(selected)
            for index, name in enumerate(self._job.columns.target):
                roles.insert(roles.index(("value", name)) + 1, ("actual", name))
                selected["actual", name], types["actual", name] = f"t{index}", types["value", name]
            selected = {role: selected[role] for role in roles}
        source = "predicted LEFT JOIN actual USING (series, file, position)" if "actual" in spooled else "predicted"
        empty = {role: pa.array([], types[role]) for role in selected}
        schema = pa.table(list(empty.values()), column_names(list(empty)), metadata=describing(empty)).schema
        settings: dict[str, Any] = {
            "memory_limit": _SORTING_MEMORY,
            "threads": 1,
            "temp_directory": str(self._folder / "sorting"),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        with duckdb.connect(config=settings) as connection:
            for name, paths in spooled.items():
                connection.read_parquet(list(map(str, paths)), hive_partitioning=False).create_view(name)
            query = f"SELECT {', '.join(selected.values())} FROM {source} ORDER BY origin, {self._order()}"
            reader: Any = connection.sql(query).to_arrow_reader(_PIECE_ROWS)
            pieces = (pa.table(piece.columns, schema.names).cast(schema) for piece in reader)
            tables.write(pieces, schema, self._folder / "output", like=to)
        storage.upload(self._folder / "output", to)


def read(url: str) -> Iterator[dict[Role, pa.Array]]:
    """Yield the columns of a Parquet file that `Predictions` wrote, some rows at a time."""
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        storage.download(url, path := Path(folder, "stored"))
        file = pq.ParquetFile(path)
        for piece in file.iter_batches(_PIECE_ROWS):
            described = zip(_described(file.schema_arrow).items(), piece.columns, strict=True)
            yield {role: column.cast(kind) for (role, kind), column in described}


def columns_of(source: str | pa.NativeFile) -> dict[Role, pa.Array]:
    """Return all of such a file, from a local path or a buffer. It is read by column, so that none is held twice."""
    file = pq.ParquetFile(source)
    described = enumerate(_described(file.schema_arrow).items())
    return {role: file.reader.read_column(at).combine_chunks().cast(kind) for at, (role, kind) in described}


def copy(url: str, to: str) -> None:
    """Copy a Parquet file that `Predictions` wrote to `to`, in the format that its extension asks for."""
    pieces = (pa.table(list(each.values()), column_names(list(each))) for each in read(url))
    first = next(pieces)
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        tables.write(itertools.chain([first], pieces), first.schema, Path(folder, "copy"), to)
        storage.upload(Path(folder, "copy"), to)


def describing(columns: dict[Role, pa.Array]) -> dict[str, bytes]:
    """Return a file's metadata: what each column holds, and its type, which Parquet does not always keep."""
    types = pa.schema([("", each.type) for each in columns.values()]).serialize().hex().decode()
    return {"shardfit": codec.dumps({"format": FORMAT, "roles": list(columns), "types": types})}


def _described(schema: pa.Schema) -> dict[Role, pa.DataType]:
    stored = codec.loads(schema.metadata[b"shardfit"])
    check_format(stored["format"], FORMAT, "A stored forecast")
    types = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(stored["types"]))).types
    return dict(zip(map(tuple, stored["roles"]), types, strict=True))


def _spool(pieces: Iterable[pa.Table], path: Path) -> int:
    writer, count = None, 0
    for piece in pieces:
        writer = writer or pq.ParquetWriter(path, piece.schema)
        writer.write_table(piece)
        count += len(piece)
    if writer:
        writer.close()
    return count
