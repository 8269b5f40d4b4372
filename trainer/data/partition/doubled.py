"""A log's rows are summed whichever files hold them, so a delivery that came twice must be found first.

A file's subtotal for one series and step has a *twin* if another file has the very same rows there.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from trainer.data import hashing
from trainer.data.partition.arrivals import DIGEST, ROWS
from trainer.data.partition.routing import Spill
from trainer.data.partition.sketch import run_starts
from trainer.data.timeline import Step
from trainer.errors import InputError

_MOST = 0.8  # the share of subtotals that must be twins, since an export can begin and end within a step
_FEWEST_ROWS, _EVIDENCE = 5, 25  # Fewer can be alike by chance. Evidence is minus the log of that chance.


def refuse(spill: Spill, most: int, urls: Sequence[str], step: Step) -> None:
    """Refuse a file that repeats the rows of another. Of more than `most` subtotals, a sample is looked at."""
    every, sampled = np.uint64(-(-spill.rows // most)), []
    for batch in spill.batches():
        places = hashing.of_places(batch["key"].to_numpy(), batch["time"].to_numpy())
        columns = batch.select(["file", "time", ROWS, DIGEST]).append_column("place", pa.array(places))
        sampled.append(columns.filter(places % every == 0))
    table = pa.Table.from_batches(sampled)
    if len(table["place"].unique()) == len(table):
        return
    table = table.group_by(["place", "file", "time"], use_threads=False).aggregate([(ROWS, "sum"), (DIGEST, "sum")])
    table = table.sort_by([(name, "ascending") for name in ("place", f"{DIGEST}_sum", "file")])
    places, files, times, rows, digests = (
        table[name].to_numpy() for name in ("place", "file", "time", f"{ROWS}_sum", f"{DIGEST}_sum")
    )
    repeats = ~run_starts(places) & ~run_starts(digests)
    is_twin = repeats | np.roll(repeats, -1)
    is_sharing_usual = repeats.sum() < _MOST * (~run_starts(places)).sum()  # as where each till has its file
    twins, twin_rows = np.bincount(files, is_twin), np.bincount(files, is_twin * rows)
    if is_sharing_usual:
        is_suspect = is_twin.mean() ** twins < np.exp(-_EVIDENCE)
    else:  # Then each row is evidence, even where all are twins.
        is_suspect = (twin_rows >= _FEWEST_ROWS) & (min(is_twin.mean(), 1 / np.e) ** twin_rows < np.exp(-_EVIDENCE))
    for file in np.flatnonzero(is_suspect).tolist():
        own = np.flatnonzero(is_twin & (files == file))
        first, last = times[own].min(), times[own].max()
        if len(own) >= _MOST * np.count_nonzero((files == file) & (times >= first) & (times <= last)):
            other = int(np.bincount(files[np.where(repeats[own], own - 1, own + 1)]).argmax())
            raise InputError(
                f"Delivered twice: {urls[file]} and {urls[other]} have the same rows {step.show_span(first, last)}, "
                "and data.aggregate would count each twice. Remove them from one. If all count, put them in one file."
            )
