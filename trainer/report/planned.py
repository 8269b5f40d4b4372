"""This module gathers the known-future inputs that `plot` draws under a series or a total."""

import numpy as np
import pyarrow as pa

from trainer.codec import Array
from trainer.data.frame import Frame
from trainer.data.prepare import Prepared
from trainer.data.sample import Sample, newest_blocks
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
    prepared = whole.holding(ids)
    wanted, clock, found = places(ids, prepared.series.ids), prepared.clock.stepping(prepared.step), {}

    def is_shown(frame: Frame) -> Array:
        return np.asarray(np.isin(frame.series, wanted) & (frame["time"] >= first) & (frame["time"] <= last))

    rows = Sample.of(prepared, np.sort(newest_blocks(prepared, first)), names, is_shown)
    for name, column in rows.columns.items():
        known = pa.table({"time": rows.times, "value": pa.array(np.asarray(column), from_pandas=True)})
        if columns.type_of(name) == "number":
            merged = known.group_by("time").aggregate([("value", "mean")]).rename_columns({"value_mean": "value"})
        else:
            merged = known.drop_null().group_by(["time", "value"]).aggregate([])
        found[name] = Curve(clock.local(merged["time"].to_numpy()), merged["value"].to_numpy())
    return found
