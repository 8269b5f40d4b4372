"""This module writes forecasts to a file. Their rows are gathered and sorted on disk, so memory stays bounded."""

import itertools
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq

from trainer import codec, storage
from trainer.codec import Array
from trainer.config import Job
from trainer.data.partition.pieces import missing
from trainer.data.prepare import Prepared
from trainer.data.timeline import EARLIEST
from trainer.errors import check_format
from trainer.forecasts import tables
from trainer.forecasts.forecast import Forecast
from trainer.forecasts.table import ByRole, Role, Tabulator, blanked, column_names, rows_of

FORMAT = 1  # of the metadata of a Parquet file of forecasts
_SORTING_MEMORY = "250MB"
_PIECE_ROWS = 1 << 17


def rows_to_sort(
    prepared: Prepared,
    forecasts: Iterable[Forecast],
    origin: int | None = None,
    beside: Callable[[Forecast], ByRole] | None = None,
) -> pa.Table | None:
    """Return the forecasts' rows as `Predictions` takes them, or None if there are none.

    An `origin` becomes a column, and sorts first. `beside` gives further columns. They are named c0, c1 and so on, so
    that no user's text becomes part of the SQL.
    """
    pieces, tabulator = [], None
    for forecast in filter(len, forecasts):
        tabulator = tabulator or Tabulator(prepared)
        examples, columns, rows = forecast.examples, tabulator.columns(forecast), rows_of(forecast)
        columns |= beside(forecast) if beside else {}
        if origin is not None:
            columns["origin",] = tabulator.clock.column(np.full(len(rows), origin))
        assert examples.files is not None
        series, times = examples.series[rows], examples.times[rows, np.arange(len(rows)) % examples.times.shape[1]]
        keys = prepared.series.keys[series] if prepared.shards else np.zeros(len(rows), np.uint64)
        place = _place(prepared.job, keys, times, examples.files[rows], examples.lines)
        place["total"] = np.zeros(len(rows), np.int32) if prepared.shards else series + np.int32(1)
        place["sample"] = columns.get(("sample",), np.zeros(len(rows), np.int64))
        place["origin"] = np.full(len(rows), origin or 0)
        values = {f"c{index}": column for index, column in enumerate(columns.values())}
        pieces.append(pa.table(place | values, metadata=describing(columns)))
    return pa.concat_tables(pieces).combine_chunks() if pieces else None


def _place(job: Job, keys: Array, times: Array, files: Array, lines: Array | None) -> dict[str, Any]:
    """Return the keys of the data row that a prediction is for. Without a time column, they include its file."""
    if job.window and job.columns.time:
        files = np.zeros_like(files)
    return {"series": keys, "file": files, "position": times if lines is None else lines}


class Predictions:
    """Predictions collect the rows of forecasts on disk, and then write them as one sorted file."""

    def __init__(self, prepared: Prepared) -> None:
        self._prepared, self.job = prepared, prepared.job
        self._folder = prepared.cache.scratch / secrets.token_hex(8)
        self._folder.mkdir()
        self._spooled: list[Path] = []
        self.count = 0

    def add(self, rows: pa.Table | None) -> None:
        """Add what `rows_to_sort` has made."""
        if rows is not None:
            self._spooled.append(self._spool(rows))
            self.count += len(rows)

    def _spool(self, rows: pa.Table) -> Path:
        path = self._folder / secrets.token_hex(8)
        pyarrow.feather.write_feather(rows, path, compression="lz4", chunksize=_PIECE_ROWS)
        return path

    def _actuals(self) -> Iterator[pa.Table]:
        """Yield every row's targets, named t0, t1 and so on, with the keys of `_place`."""
        for frame in self._prepared.frames(range(len(self._prepared.blocks)), padded=False):
            lines = None if self.job.window else frame["line"]
            columns = _place(self.job, frame["key"], frame["time"], frame["file"], lines)
            for index, name in enumerate(self.job.columns.target):
                columns[f"t{index}"] = blanked(frame.target(name), missing(frame.target(name)))
            yield pa.table(columns).filter(frame["own"])

    def _order(self) -> str:
        """Return the order of the rows: by series, path, time and step, with the totals last; or by file and line."""
        if not self.job.window:
            return "c0, c1"
        keys = max(len(self.job.columns.series), 1)
        series = ["total", *(f"c{index}" for index in range(keys))]
        return ", ".join([*series, "file", "sample", "position", f"c{keys + 1}"])

    def write(self, to: str, look_up_actuals: bool = False) -> None:
        """Write the file. `look_up_actuals` adds the observed value wherever the data has one, if it has any."""
        write(self.sorted(look_up_actuals), to, described=True)

    def sorted(self, look_up_actuals: bool = False) -> Iterator[ByRole]:
        """Yield the rows in their order, some at a time."""
        types = _described(_stream(self._spooled).schema)
        selected, spooled = {role: f"c{index}" for index, role in enumerate(types)}, {"predicted": self._spooled}
        if look_up_actuals and self._prepared.last_time > EARLIEST:
            spooled["actual"] = list(map(self._spool, self._actuals()))
            roles = list(selected)
            for index, name in enumerate(self.job.columns.target):
                roles.insert(roles.index(("value", name)) + 1, ("actual", name))
                selected["actual", name], types["actual", name] = f"t{index}", types["value", name]
            selected = {role: selected[role] for role in roles}
        source = "predicted LEFT JOIN actual USING (series, file, position)" if "actual" in spooled else "predicted"
        settings: dict[str, Any] = {
            "memory_limit": _SORTING_MEMORY,
            "threads": 1,
            "temp_directory": str(self._folder / "sorting"),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        with duckdb.connect(config=settings) as connection:
            for name, paths in spooled.items():
                connection.register(name, _stream(paths))
            query = f"SELECT {', '.join(selected.values())} FROM {source} ORDER BY origin, {self._order()}"
            reader: Any = connection.sql(query).to_arrow_reader(_PIECE_ROWS)
            for piece in reader:
                yield {role: column.cast(types[role]) for role, column in zip(selected, piece.columns, strict=True)}


def write(pieces: Iterable[ByRole], to: str, described: bool = False) -> None:
    """Write these rows in the format of the extension of `to`. `described` lets `read` take a Parquet file."""
    pieces = iter(pieces)
    first = next(pieces)
    names = column_names(list(first))
    schema = pa.table(list(first.values()), names, metadata=describing(first) if described else None).schema
    rows = (pa.table(list(each.values()), schema=schema) for each in itertools.chain([first], pieces))
    tables.write(rows, schema, to)


def read(url: str) -> Iterator[ByRole]:
    """Yield the columns of a Parquet file that `Predictions` wrote, some rows at a time."""
    with tempfile.TemporaryDirectory(prefix="shardfit-") as folder:
        path = Path(folder, "stored")
        storage.download(url, path)
        file = pq.ParquetFile(path)
        for piece in file.iter_batches(_PIECE_ROWS):
            described = zip(_described(file.schema_arrow).items(), piece.columns, strict=True)
            yield {role: column.cast(kind) for (role, kind), column in described}


def columns_of(source: str | pa.NativeFile, row_groups: Sequence[int] | None = None) -> ByRole:
    """Return such a file, or some of its row groups, from a local path or a buffer.

    It is read by column, so that none is held twice.
    """
    file = pq.ParquetFile(source)
    groups = list(range(file.num_row_groups) if row_groups is None else row_groups)
    described = enumerate(_described(file.schema_arrow).items())
    return {
        role: file.reader.read_row_groups(groups, [at])[0].combine_chunks().cast(kind) for at, (role, kind) in described
    }


def describing(columns: ByRole) -> dict[str, bytes]:
    """Return a file's metadata: what each column holds, and its type, which Parquet does not always keep."""
    types = pa.schema([("", each.type) for each in columns.values()]).serialize().hex().decode()
    return {"shardfit": codec.dumps({"format": FORMAT, "roles": list(columns), "types": types})}


def _described(schema: pa.Schema) -> dict[Role, pa.DataType]:
    stored = codec.loads(schema.metadata[b"shardfit"])
    check_format(stored["format"], FORMAT, "A stored forecast")
    types = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(stored["types"]))).types
    return dict(zip(map(tuple, stored["roles"]), types, strict=True))


def _stream(paths: Sequence[Path]) -> pa.RecordBatchReader:
    """Return the rows of these Arrow files, which are read a batch at a time."""

    def batches() -> Iterator[pa.RecordBatch]:
        for path in paths:
            with pa.OSFile(str(path)) as file:
                reader = pa.ipc.open_file(file)
                yield from map(reader.get_batch, range(reader.num_record_batches))

    with pa.OSFile(str(paths[0])) as file:
        return pa.RecordBatchReader.from_batches(pa.ipc.open_file(file).schema, batches())
