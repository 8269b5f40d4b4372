"""This module gathers the known-future inputs that `plot` draws under a series or a total."""

import numpy as np
import pyarrow as pa

from trainer.data.prepare import Prepared
from trainer.forecasts.table import places
from trainer.report.curves import Curve

_MOST = 8  # inputs, so that the figure stays readable


def curves(whole: Prepared, ids: pa.Array, first: int, last: int) -> dict[str, Curve]:
    """Return each planned column of these series, from the time `first` to `last`. Lists are left out.

    A number's curve is the series' mean. A category's has each value that any of them has at a time.
    """
    columns = whole.job.columns
    if not (names := [name for name in columns.planned if not columns.type_of(name).endswith("list")][:_MOST]):
        return {}
    prepared, pieces = whole.holding(ids), []
    wanted = places(ids, prepared.series.ids)
    for frame in prepared.frames(np.flatnonzero(prepared.block_times >= first).tolist(), padded=False):
        times = frame["time"]
        rows = pa.table([times, *map(frame.column, names)], ["time", *map(str, range(len(names)))])
        pieces.append(rows.filter(frame["own"] & np.isin(frame.series, wanted) & (times >= first) & (times <= last)))
    table, clock, found = pa.concat_tables(pieces), prepared.clock.stepping(prepared.step), {}
    for index, name in enumerate(names):
        known = pa.table({"time": table["time"], "value": pa.array(table[index + 1].to_numpy(), from_pandas=True)})
        if columns.type_of(name) == "number":
            merged = known.group_by("time").aggregate([("value", "mean")]).rename_columns({"value_mean": "value"})
        else:
            merged = known.drop_null().group_by(["time", "value"]).aggregate([])
        found[name] = Curve(clock.local(merged["time"].to_numpy()), merged["value"].to_numpy())
    return found
