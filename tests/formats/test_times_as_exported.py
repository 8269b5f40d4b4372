"""Times as Spark, InfluxDB and power markets write them."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import NO_SPLIT, write_job
from tests.support.drafts import drafted
from trainer import InputError
from trainer.api.frames import briefly_reading
from trainer.data.prepare import prepare
from trainer.drafting import draft
from trainer.formats import parquet

HOURS = pd.date_range("2024-03-05", periods=240, freq="h", tz="UTC")
NEW_YORK = {"timezone": "America/New_York"}


def values_of(job, name, source=None):
    """A column of the prepared rows, by instant."""
    with briefly_reading(job, source) as reading:
        prepared = prepare(reading)
    frames = list(map(prepared.frame, range(len(prepared.blocks))))
    parts = [pd.Series(each.column(name).to_numpy(), each["time"])[each["own"]] for each in frames]
    return {pd.Timestamp(time, unit="us", tz="UTC"): value for time, value in pd.concat(parts).items()}


def numbered(times):
    return dict(zip(times, range(len(times)), strict=True))


def job_over(folder, time="t", series=(), **data):
    columns = {"series": list(series), "time": time, "target": "y", "features": "y"}
    return write_job(folder, data=data, columns=columns, window={"length": 3}, split=NO_SPLIT)


def write_times(folder, times, files=1, int96=True):
    (folder / "data").mkdir()
    table = pa.table({"t": pa.array(times.tz_localize(None), pa.timestamp("us")), "y": np.arange(len(times))})
    for number, rows in enumerate(np.array_split(range(len(times)), files)):
        path = folder / f"data/{number}.parquet"
        pq.write_table(table.take(rows), path, use_deprecated_int96_timestamps=int96, store_schema=False)


@pytest.mark.parametrize("files", [1, 40])
def test_int96_times_are_instants(tmp_path, files):
    write_times(tmp_path, HOURS, files)
    assert values_of(job_over(tmp_path, **NEW_YORK), "y") == numbered(HOURS)


@pytest.mark.parametrize("int96", [True, False])
@pytest.mark.parametrize("kind", ["timestamp", "timestamp_ntz"])
def test_a_delta_tables_schema_says_whether_its_times_are_instants(tmp_path, kind, int96):
    pytest.importorskip("deltalake")
    write_times(tmp_path, HOURS if kind == "timestamp" else HOURS.tz_convert("America/New_York"), int96=int96)
    fields = [{"name": n, "type": t, "nullable": True, "metadata": {}} for n, t in (("t", kind), ("y", "long"))]
    schema, features = json.dumps({"type": "struct", "fields": fields}), ["timestampNtz"]
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    about = {"id": "a", "format": {"provider": "parquet", "options": {}}, "partitionColumns": [], "configuration": {}}
    added = {"path": "0.parquet", "partitionValues": {}, "size": 1, "modificationTime": 1, "dataChange": True}
    actions = [{"protocol": protocol}, {"metaData": about | {"schemaString": schema}}, {"add": added}]
    (tmp_path / "data/_delta_log").mkdir()
    (tmp_path / f"data/_delta_log/{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert values_of(job_over(tmp_path, **NEW_YORK), "y") == numbered(HOURS)


@pytest.mark.parametrize("kind", ["csv", "floats", "parquet"])
@pytest.mark.parametrize(("unit", "name"), [("us", "event_time"), ("ns", "time")])
def test_fine_epochs_are_drafted_and_read(tmp_path, unit, name, kind):
    times = HOURS.as_unit(unit).asi8
    table = pd.DataFrame({"name": "cpu", name: times * 1.0 if kind == "floats" else times, "y": range(240)})
    (tmp_path / "data").mkdir()
    if kind == "parquet":
        table.to_parquet(tmp_path / "data/a.parquet")
    else:
        table.to_csv(tmp_path / "data/a.csv", index=False)
    assert f"time_format: unix_{unit}" in draft([str(tmp_path / "data")], [])
    assert values_of(job_over(tmp_path, name, time_format=f"unix_{unit}"), "y") == numbered(HOURS)


@pytest.mark.parametrize(("unit", "given"), [("ns", None), ("ns", "unix_ms"), ("ns", "unix_us"), ("us", "unix_ns")])
def test_epochs_in_another_unit_are_named_even_if_every_row_may_be_skipped(tmp_path, unit, given):
    (tmp_path / "data").mkdir()
    pd.DataFrame({"t": HOURS.as_unit(unit).asi8, "y": 1}).to_csv(tmp_path / "data/a.csv", index=False)
    with pytest.raises(InputError, match=rf"(?s)line 2.*time_format to unix_{unit}.*None of the 240 rows"):
        values_of(job_over(tmp_path, time_format=given, max_bad_rows=1000), "y")


def market(first="2024-10-01", last="2024-11-30", minutes=60):
    """Rows that name each interval by its end on the clock of its start, with the instants of those ends."""
    starts = pd.date_range(first, last, freq=f"{minutes}min", tz="America/Chicago", inclusive="left")
    clock = starts.tz_localize(None)
    ends = clock.hour * 60 + clock.minute + minutes
    table = pd.DataFrame(
        {
            "DeliveryDate": clock.strftime("%m/%d/%Y"),
            "HourEnding": [f"{end // 60:02}:{end % 60:02}" for end in ends],
            "SettlementPoint": "HB_NORTH",
            "y": range(len(starts)),
            "DSTFlag": np.where(clock.duplicated(), "Y", "N"),
        }
    )
    return table, (starts + pd.Timedelta(minutes=minutes)).tz_convert("UTC")


CHICAGO = "data.timezone=America/Chicago"
DATE_AND_HOUR = ["DeliveryDate", "HourEnding"]


@pytest.mark.parametrize("how", ["as it is", "shuffled", "numbers", "another name", "a file a day"])
def test_init_takes_the_flag_of_a_repeated_hour_for_no_series(tmp_path, how):
    table, ends = market()
    table = {
        "as it is": table,
        "shuffled": table.sample(frac=1, random_state=0),
        "numbers": table.assign(HourEnding=table["HourEnding"].str[:2].astype(int)),
        "a file a day": {day.replace("/", "-"): rows for day, rows in table.groupby("DeliveryDate")},
        "another name": table.rename(columns={"DSTFlag": "Zweite"}),
    }[how]
    job, _ = drafted(tmp_path, table, CHICAGO)
    assert set(job.columns.series) <= {"SettlementPoint"} and job.columns.inputs == ("y",)
    assert len(ends) == 1441 and values_of(job, "y") == numbered(ends)


def test_a_flag_is_no_series_or_input_when_the_time_is_given_without_it(tmp_path):
    (table, ends), time = market(), "columns.time=[DeliveryDate, HourEnding]"
    with pytest.raises(InputError, match=r"Set data\.timezone") as refusal:
        drafted(tmp_path, table, time, "window.horizon=24")
    assert "duplicates" not in str(refusal.value)
    job, _ = drafted(tmp_path, table, time, CHICAGO)
    assert job.columns.inputs == ("y",) and values_of(job, "y") == numbered(ends)


@pytest.mark.parametrize("minutes", [60, 15])
@pytest.mark.parametrize("season", [("2024-11-02", "2024-11-05"), ("2024-03-09", "2024-03-12")])
def test_the_order_of_rows_tells_hours_that_are_named_by_their_end(tmp_path, monkeypatch, season, minutes):
    table, ends = market(*season, minutes)
    (tmp_path / "data").mkdir()
    table.to_parquet(tmp_path / "data/a.parquet")
    monkeypatch.setattr(parquet, "CHUNK_BYTES", 1000 if minutes == 15 else 1)  # so that the two passes come apart
    job = job_over(tmp_path, DATE_AND_HOUR, ["SettlementPoint"], timezone="America/Chicago", time_format="%m/%d/%Y")
    assert values_of(job, "y") == numbered(ends) == values_of(job, "y", table)


def test_no_advice_drops_a_repeated_hour(tmp_path):
    table, ends = market()
    (tmp_path / "data").mkdir()
    for flag, rows in table.groupby("DSTFlag"):
        rows.to_csv(tmp_path / f"data/{flag}.csv", index=False)
    flagged = [*DATE_AND_HOUR, "DSTFlag"]
    for time, zone, way in [
        (DATE_AND_HOUR, None, "data.timezone"),
        (flagged, None, "data.timezone"),
        (DATE_AND_HOUR, "America/Chicago", "flag"),
    ]:
        with pytest.raises(InputError, match=way) as refusal:
            values_of(job_over(tmp_path, time, ["SettlementPoint"], timezone=zone), "y")
        assert "duplicates" not in str(refusal.value)
    assert values_of(job_over(tmp_path, flagged, timezone="America/Chicago", time_format="%m/%d/%Y"), "y") == numbered(
        ends
    )
    with pytest.raises(InputError, match="Berlin show it only once"):
        values_of(job_over(tmp_path, flagged, timezone="Europe/Berlin", time_format="%m/%d/%Y"), "y")
