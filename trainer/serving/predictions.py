"""A model's predictions as the rows of a file: gathered on disk, sorted there, and written a piece at a time."""

import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainer import storage
from trainer.cluster.team import Team
from trainer.codec import Array
from trainer.data.examples import window_of
from trainer.data.frame import id_parts
from trainer.data.listing import kinds_of
from trainer.data.partition.assemble import TARGET, missing
from trainer.data.prepare import Prepared
from trainer.data.timeline import EARLIEST
from trainer.formats import ARROW_TYPES
from trainer.monitoring import log
from trainer.pipeline.gather import Batch
from trainer.pipeline.views import SERIES
from trainer.serving import tables
from trainer.serving.origins import FileNames

Columns = list[tuple[str, pa.Array]]
_SORTING_MEMORY = "400MB"
_PIECE_ROWS = 1 << 16


class Predictions:
    """On disk the columns are c0, c1, …, so that no user's text is part of the SQL."""

    def __init__(self, prepared: Prepared, classes: list[str]) -> None:
        self._prepared, self._job, self._classes = prepared, prepared.job, classes
        self._window, self._folder = window_of(prepared.job), prepared.cache.scratch
        self._files = FileNames(prepared)
        self._clock = prepared.clock.stepping(prepared.step) if prepared.job.window else prepared.clock
        self._caveat = ""
        self._fields: list[pa.Field] = []
        self._target_places: list[int] = []

    def gather(self, batches: Iterable[tuple[Batch, Array]]) -> int:
        """Returns the number of rows."""
        return _spool((self._rows(*each) for each in batches), self._folder / "predicted-0")

    def collect(self, count: int, team: Team) -> int:
        """Hand the `count` rows that each worker has gathered to the chief, through the cache. Returns their sum."""
        folder = storage.join(self._prepared.cache.root, "predictions", team.from_chief(lambda: secrets.token_hex(8)))
        if count and not team.is_chief:
            storage.upload(self._folder / "predicted-0", storage.join(folder, f"{team.rank}.parquet"))
        shares = team.gather((count, pa.schema(self._fields).serialize().to_pybytes().hex(), self._target_places))
        for rank, (rows, schema, places) in enumerate(shares):
            if rows and rank and team.is_chief:
                storage.download(url := storage.join(folder, f"{rank}.parquet"), self._folder / f"predicted-{rank}")
                storage.delete(url)
                self._fields, self._target_places = (
                    list(pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(schema)))),
                    places,
                )
        return sum(rows for rows, _, _ in shares)

    def _rows(self, batch: Batch, predicted: Array) -> pa.Table:
        job, window = self._job, self._window
        examples = np.repeat(np.arange(len(predicted)), window.horizon)
        if "target_time" in batch:
            times = batch["target_time"].ravel()
        else:
            times = self._prepared.step.shift(batch["time"][:, None], window.lead + np.arange(window.horizon)).ravel()
            if not self._caveat and (caveat := self._prepared.step.doubt(times)):
                self._caveat = caveat
                log.warning(caveat)
        columns = self._leading(batch, examples, times)
        self._target_places = []
        for index, name in enumerate(job.columns.target):
            self._target_places.append(len(columns))
            prediction, *details = self._of_target(index, predicted.reshape(len(examples), -1))
            actual = [(f"{name}_actual", pa.array(batch[TARGET + name].ravel()))] if TARGET + name in batch else []
            columns += [prediction, *actual, *details]
        columns += self._kept(batch, examples)
        self._fields = [pa.field(name, column.type) for name, column in columns]
        place = self._place(batch[SERIES][examples], times, batch["file"][examples], batch.get("line"))
        return pa.table(place | {f"c{index}": column for index, (_, column) in enumerate(columns)})

    def _place(self, series: Array, times: Array, files: Array, lines: Array | None) -> dict[str, Any]:
        """The data row that a prediction is for. Without a time column, a position counts within its file."""
        if self._job.window and self._job.columns.time:
            files = np.zeros_like(files)
        return {"series": series, "file": files, "position": times if lines is None else lines}

    def _leading(self, batch: Batch, examples: Array, times: Array) -> Columns:
        """The columns that say what a row is about."""
        job = self._job
        ids = self._prepared.series.ids.take(batch[SERIES][examples])
        series = list(id_parts(job, ids).items()) if len(job.columns.series) > 1 else [("series", ids)]
        time = _blanked(self._clock.column(times), self._prepared.step.unknown(times))
        if job.window:
            steps = np.arange(len(examples)) % job.window.horizon + 1
            return [*series, ("time", time), ("step", pa.array(steps))]
        columns = [("file", self._files.of(batch["file"])), ("line", pa.array(batch["line"]))]
        if job.columns.series:
            columns += series
        return [*columns, ("time", time)] if job.columns.time else columns

    def _of_target(self, index: int, predicted: Array) -> Columns:
        """The prediction, then its class shares or quantiles. `predicted` has a row for each of the output's."""
        targets, levels = self._job.columns.target, self._job.model.quantiles
        name = targets[index]
        if self._classes:
            shares = [(f"{name}:{label}", pa.array(predicted[:, place])) for place, label in enumerate(self._classes)]
            return [(name, pa.array(self._classes).take(predicted.argmax(-1))), *shares]
        bands = predicted.reshape(len(predicted), len(targets), -1)[:, index]
        quantiles = [(f"{name}:q{level:g}", pa.array(bands[:, place])) for place, level in enumerate(levels)]
        return [(name, pa.array(bands[:, levels.index(0.5) if levels else 0])), *quantiles]

    def _kept(self, batch: Batch, examples: Array) -> Columns:
        columns, kinds = self._job.columns, kinds_of(self._job)
        shown = columns.target + (columns.series if len(columns.series) > 1 else ())
        return [
            (name, pa.array(batch[f"keep:{name}"][examples], ARROW_TYPES[kinds[name]], from_pandas=True))
            for name in columns.keep
            if name not in shown
        ]

    def _actuals(self) -> Iterator[pa.Table]:
        """Every row's targets, as t0, t1, …, by its place."""
        for frame in map(self._prepared.frame, range(len(self._prepared.blocks))):
            lines = None if self._job.window else frame["line"]
            columns = self._place(frame.series, frame["time"], frame["file"], lines)
            for index, name in enumerate(self._job.columns.target):
                columns[f"t{index}"] = _blanked(frame.target(name), missing(frame.target(name)))
            yield pa.table(columns).filter(frame["own"])

    def _order(self) -> str:
        """By series, time and step, or by file and line."""
        if not self._job.window:
            return "c0, c1"
        keys = max(len(self._job.columns.series), 1)
        return ", ".join([*(f"c{index}" for index in range(keys)), "file", "position", f"c{keys + 1}"])

    def write(self, to: str, look_up_actuals: bool) -> None:
        """`look_up_actuals` adds the observed value wherever the data has one, if it has any."""
        fields, selected = list(self._fields), [f"c{index}" for index in range(len(self._fields))]
        spooled = ["predicted"]
        if look_up_actuals and self._prepared.last_time > EARLIEST:
            spooled.append("actual")
            _spool(self._actuals(), self._folder / "actual")
            for index, place in reversed(list(enumerate(self._target_places))):
                fields.insert(place + 1, fields[place].with_name(f"{fields[place].name}_actual"))
                selected.insert(place + 1, f"t{index}")
        source = "predicted LEFT JOIN actual USING (series, file, position)" if "actual" in spooled else "predicted"
        schema = _with_distinct_names(fields)
        settings: dict[str, Any] = {
            "memory_limit": _SORTING_MEMORY,
            "threads": 1,
            "temp_directory": str(self._folder / "sorting"),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        with duckdb.connect(config=settings) as connection:
            for name in spooled:
                paths = [str(path) for path in self._folder.glob(f"{name}*")]
                connection.read_parquet(paths, hive_partitioning=False).create_view(name)
            query = f"SELECT {', '.join(selected)} FROM {source} ORDER BY {self._order()}"
            reader: Any = connection.sql(query).to_arrow_reader(_PIECE_ROWS)
            pieces = (pa.table(piece.columns, schema.names).cast(schema) for piece in reader)
            tables.write(pieces, schema, self._folder / "output", like=to)
        storage.upload(self._folder / "output", to)


def _blanked(column: pa.Array, where: Array) -> pa.Array:
    return column.take(pa.array(np.arange(len(column)), mask=where))


def _with_distinct_names(fields: list[pa.Field]) -> pa.Schema:
    """A user's column named like one before it, such as `step`, gets an underscore at its end."""
    named: dict[str, pa.DataType] = {}
    for field in fields:
        name = field.name
        while name in named:
            name += "_"
        named[name] = field.type
    return pa.schema(named)


def _spool(pieces: Iterable[pa.Table], path: Path) -> int:
    writer, count = None, 0
    for piece in pieces:
        writer = writer or pq.ParquetWriter(path, piece.schema)
        writer.write_table(piece)
        count += len(piece)
    if writer:
        writer.close()
    return count
