"""A file of shardfit's own forecasts is recognised by its header, so that it is never read as actual values."""

from collections.abc import Collection, Sequence

from trainer.errors import InputError
from trainer.formats.reading import Reading


def refuse_forecasts(url: str, names: Sequence[str], reading: Reading, wanted: Collection[str]) -> None:
    """Refuse a file whose columns begin as those of `predict` do, unless the job uses its `step`."""
    keys = reading.series if len(reading.series) > 1 else ("series",)
    leading = [*keys, "time", "step", reading.target]
    if list(names[: len(leading)]) == leading and "step" not in wanted:
        raise InputError(
            f"{url} has the columns of a forecast ({', '.join(names[: len(leading)])}), and would be read as actual "
            "values. Move it out of the data. If it does hold actual values, list step under columns.keep."
        )
