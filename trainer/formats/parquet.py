"""Parquet files are read into cells here, in batches of a bounded size."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainer.compression import check_inflation
from trainer.errors import InputError
from trainer.formats.arrays import register_pandas_types, usual
from trainer.formats.cells import CHUNK_BYTES, Cells, Integers
from trainer.formats.streams import Content


class ParquetTable:
    """A ParquetTable is the `OpenFile` of a Parquet file. With `part=(i, n)`, it reads run i of n of row groups."""

    def __init__(self, content: Content, url: str, part: tuple[int, int] = (0, 1)) -> None:
        self._content, self._url = content, url
        self._size = len(content) if isinstance(content, bytes) else content.stat().st_size
        self.names: list[str] = []
        self._groups: list[int] = []
        self.int96: set[str] = set()  # the columns in Spark's default type of timestamps, which holds instants
        if self._size:
            with self._damage_named(), pq.ParquetFile(self._source()) as file:
                self.names, self._metadata = file.schema_arrow.names, file.metadata
                self._paths = [column.path for column in file.schema]
                self.int96 = {column.path for column in file.schema if column.physical_type == "INT96"}
                register_pandas_types(file.schema_arrow)
            self._groups = np.array_split(np.arange(self._metadata.num_row_groups), part[1])[part[0]].tolist()

    def _source(self) -> object:
        return pa.BufferReader(self._content) if isinstance(self._content, bytes) else self._content

    @property
    def span(self) -> tuple[int, int]:
        """The offsets in the file at which this part's bytes start and stop."""
        groups = map(self._metadata.row_group, self._groups)
        columns = [group.column(leaf) for group in groups for leaf in range(group.num_columns)]
        starts = [min(each.dictionary_page_offset or each.data_page_offset, each.data_page_offset) for each in columns]
        stops = [start + each.total_compressed_size for start, each in zip(starts, columns, strict=True)]
        return min(starts, default=0), max(stops, default=0)

    def cells(self, columns: Mapping[str, int], numbers: Collection[str] = ()) -> Iterator[Cells]:
        """Yield the cells of these columns, with rows numbered from the start of the whole file."""
        line = 1 + sum(self._metadata.row_group(group).num_rows for group in range(min(self._groups, default=0)))
        for batch, size in self.batches(columns):
            step = max(1, len(batch) * 2 * CHUNK_BYTES // max(size, 1))
            for start in range(0, len(batch), step):
                piece = batch.slice(start, step)
                yield self.named(np.arange(line, line + len(piece)), piece, columns)
                line += len(piece)

    def named(self, lines: Integers, batch: pa.RecordBatch, columns: Mapping[str, int]) -> Cells:
        """Return these columns of a batch under the job's names, in plain types."""
        with self._damage_named():
            cut = {name: usual(batch.column(self.names[place]), self._url, name) for name, place in columns.items()}
        return Cells(lines, cut, instants={name for name, place in columns.items() if self.names[place] in self.int96})

    def batches(self, columns: Mapping[str, int]) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Yield batches of these columns as they are stored, each with its size in bytes without dictionaries."""
        if not self._groups:
            return
        read, inflated = list(dict.fromkeys(self.names[place] for place in columns.values())), 0
        with self._damage_named():
            leaves = self._leaves(read)
            for are_large, groups in itertools.groupby(self._groups, partial(self._has_large_texts, leaves)):
                # Texts stay in their dictionaries until it is known how large they are when written out. But a
                # dictionary gathers all the texts of its row group, so a large group is written out at once.
                with self._open([] if are_large else leaves) as file:
                    for group in groups:
                        rows = self._batch_rows(group, leaves)
                        rows = min(rows, self._rows_of_longest_text(group, leaves, read)) if are_large else rows
                        for batch in file.iter_batches(rows, [group], read, use_threads=False):
                            size = sum(map(_written_out, batch.columns))
                            inflated += size
                            check_inflation(self._url, self._size, inflated)
                            yield batch, size

    def _open(self, coded: list[int]) -> pq.ParquetFile:
        """Open the file so that the texts of these stored columns come with dictionaries."""
        return pq.ParquetFile(
            self._source(),
            metadata=self._metadata,
            read_dictionary=[self._paths[leaf] for leaf in coded],
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # in nanoseconds, a date such as 9999-12-31 would wrap around
        )

    def _has_large_texts(self, leaves: list[int], group: int) -> bool:
        stored = map(self._metadata.row_group(group).column, leaves)
        size = sum(each.total_uncompressed_size for each in stored if each.physical_type == "BYTE_ARRAY")
        return bool(size > 2 * CHUNK_BYTES)

    def _rows_of_longest_text(self, group: int, leaves: list[int], names: list[str]) -> int:
        """Return how many rows a batch may have if each holds the longest text of the group's stored dictionaries."""
        with self._open(leaves) as file:
            first = next(file.iter_batches(1, [group], names, use_threads=False))
        return max(8 * CHUNK_BYTES // max(sum(map(_longest_text, first.columns)), 1), 1)

    def _leaves(self, names: list[str]) -> list[int]:
        """Return the indexes of the stored leaf columns that make up the named columns."""
        prefixes = tuple(f"{name}." for name in names)
        return [leaf for leaf, path in enumerate(self._paths) if f"{path}.".startswith(prefixes)]

    def _batch_rows(self, group: int, leaves: list[int]) -> int:
        """Return how many rows of a row group make about one chunk."""
        metadata = self._metadata.row_group(group)
        stored = [metadata.column(leaf) for leaf in leaves]
        size = sum(max(column.total_uncompressed_size, 4 * column.num_values) for column in stored)
        check_inflation(self._url, self._size, size)
        return int(np.clip(metadata.num_rows * CHUNK_BYTES // max(size, 1), 1, 1 << 18))

    @contextmanager
    def _damage_named(self) -> Iterator[None]:
        """Turn Arrow's errors about a damaged file into an InputError that names the file."""
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"{self._url} is damaged, cut off or not Parquet ({reason}); write it again.") from None


class JoinedParquet:
    """A JoinedParquet is the `OpenFile` of several small Parquet files with one schema."""

    def __init__(self, contents: Sequence[bytes], urls: Sequence[str]) -> None:
        self._tables, self._urls = list(map(ParquetTable, contents, urls)), urls
        self.names = self._tables[0].names

    def cells(self, columns: Mapping[str, int], numbers: Collection[str] = ()) -> Iterator[Cells]:
        """Yield the cells of all files as one run, or raise InputError if they differ or are too large together."""
        batches, counts, held = [], np.zeros(len(self._tables), np.int64), 0
        # An error that is kept in a variable would hold the batches in a cycle with its own traceback.
        unlike = f"{self._urls[0]} and the files after it cannot be read as one."
        first = self._tables[0]
        if not first.names or any(each.names != first.names or each.int96 != first.int96 for each in self._tables):
            raise InputError(unlike)
        for place, table in enumerate(self._tables):
            for batch, size in table.batches(columns):
                batches.append(batch)
                counts[place], held = counts[place] + len(batch), held + size
                if held > 8 * CHUNK_BYTES or batch.schema != batches[0].schema:
                    raise InputError(unlike)
        if batches:
            try:
                rows = pa.concat_batches(batches)
            except pa.ArrowException:  # such as more categories than their index type counts
                raise InputError(unlike) from None
            files = np.repeat(np.arange(len(counts)), counts)
            lines = np.arange(1, len(rows) + 1) - (np.cumsum(counts) - counts)[files]
            yield replace(first.named(lines, rows, columns), files=files, urls=self._urls)


def _written_out(column: pa.Array) -> int:
    """Return the bytes that the column takes without a dictionary."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return 4 * len(column) + _written_out(column.flatten())
    if pa.types.is_dictionary(column.type) and column.type.value_type in (pa.string(), pa.binary()):
        return 4 * len(column) + int(pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0)
    return int(column.nbytes)


def _longest_text(column: pa.Array) -> int:
    """Return the bytes of the longest text in the column's dictionary, or 0 if it has none."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return _longest_text(column.values)
    if pa.types.is_dictionary(column.type) and column.type.value_type in (pa.string(), pa.binary()):
        return int(pc.max(pc.binary_length(column.dictionary)).as_py() or 0)
    return 0
