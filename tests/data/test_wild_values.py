"""One wild cell or one mistyped date moves no forecast, and real peaks stay."""

import numpy as np
import pandas as pd
import pytest

import trainer
from benchmarks.reading import preparing
from tests.support import DATA, NO_SPLIT, needs_data, write_job
from tests.support.shops import shops
from trainer.data.partition import layout
from trainer.data.prepare import prepare
from trainer.drafting import draft
from trainer.errors import InputError
from trainer.forecasts import origins
from trainer.recipes.predict import predict

COLUMNS = {"series": "shop", "time": "day", "target": "sales", "features": "sales"}
WINDOWS = {
    "whole": {},
    "masked": {"window": {"min_length": 1}},
    "strictly masked": {"window": {"min_length": 14}},
    "carried": {"columns": {"fill": 3}},
    "zero by default": {"window": {"min_length": 1}, "columns": {"defaults": {"sales": 0}}},
    "bounded": {"columns": {"maximum": {"sales": 5000}}},
}


def job_of(folder, *frames, columns=None, window=None, **sections):
    files = {f"data/{index}.csv": frame.to_csv(index=False) for index, frame in enumerate(frames)}
    window = {"length": 14, "horizon": 3, "step": "1d"} | (window or {})
    return write_job(folder, files, columns=COLUMNS | (columns or {}), window=window, **{"split": NO_SPLIT} | sections)


def prepared_of(*arguments, **sections):
    job = job_of(*arguments, **sections)
    return prepare(job)


def one(values):
    return pd.DataFrame({"shop": "a", "day": pd.date_range("2024-01-01", periods=len(values)), "sales": values})


def masked_rows(prepared):
    """The series and time of each wild value in any block, also of those that a block only repeats."""
    frames = map(prepared.frame, range(len(prepared.blocks)))
    return {
        (prepared.series.ids[frame.series[row]].as_py(), prepared.step.show(frame["time"][row]))
        for frame in frames
        for row in np.flatnonzero(np.isnan(frame.target("sales")) & ~np.isnan(frame.unmasked("sales")))
    }


@pytest.mark.parametrize("kind", WINDOWS)
def test_a_spike_is_named_and_reaches_nothing_and_its_series_is_forecast(tmp_path, kind):
    rows = shops(1, 97)  # to a Saturday
    true, rows.loc[96, "sales"] = rows.sales[96], 999_999_999
    prepared = prepared_of(tmp_path, rows[:96], rows[96:], **WINDOWS[kind])
    [note] = prepared.notes
    assert f"'sales' is 1e+09 in the series 's00' at 2024-04-06 ({tmp_path}/data/1.csv, line 2)" in note
    assert prepared.row_counts["outliers"] == prepared.masked["at_newest_time"] == 1
    assert max(each.high for each in prepared.statistics.moments.values()) < 400
    frame = prepared.frame(0)
    [origin] = origins.chooser(prepared, None).choose(frame)
    assert prepared.step.show(frame["time"][origin]) == "2024-04-06"
    assert np.isnan(frame.target("sales")[origin].as_py())
    assert frame.unmasked("sales")[origin].as_py() == 1e9
    expected = np.nan if kind == "masked" else true
    assert frame.column("sales")[origin].as_py() == pytest.approx(expected, rel=0.15, nan_ok=True)


def test_a_job_written_by_hand_forecasts_about_as_without_the_spike(tmp_path):
    rows = shops(3, 97)
    job = job_of(tmp_path, rows, model={"kind": "trees"}, split={"validation": "7d", "test": "7d"})
    trainer.train(job)
    predict(job, str(tmp_path / "sound.csv"))
    rows.loc[[96, 190], "sales"] = 999_999_999, -1e7
    predict(job_of(tmp_path, rows, model={"kind": "trees"}), str(tmp_path / "spiked.csv"))
    sound, spiked = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("sound", "spiked"))
    pd.testing.assert_frame_equal(spiked, sound, rtol=0.1)


def with_values(values, changes):
    values = np.array(values, float)
    values[list(changes)] = list(changes.values())
    return values


USUAL, DRAW = shops(1, 200).sales.to_numpy(), np.random.RandomState(0)
CALLS = 1000 + 600 * np.sin(np.arange(200) * np.pi / 12)
RIVER = 0.1 + np.convolve(DRAW.exponential(5, 200) * (DRAW.rand(200) < 0.05), 0.7 ** np.arange(30))[:200]
SLOW = 1.0 * (np.arange(200) % 9 == 0)


@pytest.mark.parametrize(
    ("values", "wild"),
    [
        (with_values(CALLS, {128: 350_000, 190: 350_000}), [128, 190]),
        (with_values(USUAL, dict.fromkeys(range(20, 200, 10), 999_999_999)), range(20, 200, 10)),
        (with_values(USUAL, {3: 999_999_999, 50: -99_999}), [3, 50]),
        (with_values(SLOW, {150: 999_999}), [150]),
        (with_values(np.zeros(200), {150: 999_999_999}), [150]),
        (with_values(USUAL, dict.fromkeys([150, 151, 152], 999_999)), [150, 151, 152]),
        (with_values(USUAL / 5, {150: 4100, 151: 9000, 152: 8700}), []),
        (with_values(USUAL / 250, {150: 70, 151: 180, 152: 140}), []),
        (USUAL * np.where(np.arange(200) < 150, 1, 1000), []),
        (USUAL * np.where(np.arange(200) < 150, 1, 40), []),
        (with_values(USUAL, {153: 30 * USUAL[153]}), []),
        (with_values(SLOW, {150: 500}), []),
        (with_values(np.zeros(200), {150: 5_000_000}), []),
        (with_values(RIVER, {150: 1000 * np.median(RIVER)}), []),
        (USUAL * 1e12, []),
    ],
)
def test_spikes_are_masked_and_real_peaks_are_not(tmp_path, values, wild):
    rows = one(values)
    assert masked_rows(prepared_of(tmp_path, rows)) == {("a", f"{rows.day[row]:%Y-%m-%d}") for row in wild}
    assert not prepared_of(tmp_path, rows, data={"outliers": "keep"}).masked["count"]


@pytest.mark.parametrize("window", [{}, {"min_length": 1}])
def test_the_verdict_depends_neither_on_partitions_nor_on_the_window_nor_on_later_rows(tmp_path, monkeypatch, window):
    draw, rows = np.random.RandomState(1), shops(4, 600)
    rows["sales"] *= np.where(draw.rand(len(rows)) < 0.04, 10 ** draw.uniform(1.5, 5, len(rows)), 1)
    rows = rows[(draw.rand(len(rows)) < 0.9) & ~rows.day.between("2024-06-01", "2024-09-15")]
    whole = prepared_of(tmp_path / "whole", rows, window=window)
    wild = masked_rows(whole)
    assert len(wild) == whole.masked["count"] > 20
    monkeypatch.setattr(layout, "PARTITION_ROWS", 100)
    cut = prepared_of(tmp_path / "cut", rows.sample(frac=1, random_state=0), window=window)
    assert len(cut.partitioned.partitions) > 20
    assert masked_rows(cut) == wild
    assert cut.statistics.columns == whole.statistics.columns
    assert [each | {"place": ""} for each in cut.masked["newest"]] == [
        each | {"place": ""} for each in whole.masked["newest"]
    ]
    early = prepared_of(tmp_path / "early", rows[rows.day < "2025-02-01"], window=window | {"length": 40})
    # Only the next step has a say, by showing that a high value begins an event.
    assert {each for each in masked_rows(early) if each[1] < "2025-01-31"} == {
        each for each in wild if each[1] < "2025-01-31"
    }


def test_two_workers_mask_what_one_does(tmp_path):
    rows = shops(4, 60)
    rows.loc[[30, 119], "sales"] = 999_999_999
    job = job_of(tmp_path, rows[:100], rows[100:])
    preparing(tmp_path / "job.yaml", [{}, {}])
    written = set((tmp_path / "output/cache/partitions").iterdir())
    assert masked_rows(prepare(job)) == {("s00", "2024-01-31"), ("s01", "2024-02-29")}
    assert set((tmp_path / "output/cache/partitions").iterdir()) == written


def test_a_delivery_in_another_unit_is_counted_at_its_time(tmp_path):
    rows = shops(20, 30)
    last = rows.day == rows.day.max()
    masked = prepared_of(tmp_path, rows[~last], rows[last].assign(sales=rows.sales * 1000)).masked
    assert (masked["count"], masked["at_newest_time"], len(masked["newest"])) == (20, 20, 5)


def public(name, files, series, time, target):
    return pytest.param(f"{name}/{files}", series, time, target, id=name, marks=needs_data(name))


@pytest.mark.parametrize(
    ("files", "series", "time", "target"),
    [
        public("orange_juice", "sales.csv", ["store", "brand"], "week", "units"),
        public("epf_de", "*.csv", [], "time", "price"),
        public("carparts", "*.csv", "part", "month", "demand"),
        public("camels_fr", "basins", "basin_id", "date", ["Qls", "Qmmd"]),
        public("camels_us", "basins", "gauge_id", "date", "discharge_cfs"),
        public("pasta", "*.csv", ["brand", "item"], "date", "qty"),
    ],
)
def test_no_public_value_is_masked(tmp_path, files, series, time, target):
    columns = {"series": series, "time": time, "target": target, "features": target}
    job = write_job(tmp_path, data={"files": str(DATA / files)}, columns=columns, window={"length": 2})
    assert prepare(job).row_counts["outliers"] == 0


def night(count, moves, days=60):
    """The earlier days, and the last one with some of its rows moved by so many days."""
    rows = shops(count, days)
    last = rows[rows.day == rows.day.max()].reset_index(drop=True)
    for row, by in moves.items():
        last.loc[row, "day"] += pd.Timedelta(days=by)
    return rows[rows.day < rows.day.max()], last


@pytest.mark.parametrize("data", [{}, {"gaps": "fill"}, {"aggregate": {"sales": "sum"}}])
@pytest.mark.parametrize(
    ("count", "moves"),
    [(20, {2: 30}), (20, {2: 65_745}), (20, {2: 2}), (20, {2: 30, 5: 365}), (3, {2: 30}), (1, {0: 30})],
)
def test_a_mistyped_date_is_refused_by_file_and_line(tmp_path, count, moves, data):
    with pytest.raises(InputError, match=rf"Stray time: .* Correct \S+/data/1.csv, line {min(moves) + 2} "):
        prepared_of(tmp_path, *night(count, moves), data=data)


def test_a_stray_target_among_the_rows_of_a_plan_is_refused(tmp_path):
    plan = shops(20, 100).query("day > '2024-02-29'").assign(sales=np.nan)
    frames = [each.assign(price=1) for each in (*night(20, {2: 30}), plan)]
    with pytest.raises(InputError, match=r"2024-03-30, and .* end at 2024-02-29.*1.csv, line 4 \(the series 's02'"):
        prepared_of(tmp_path, *frames, columns={"known_future": "price"}, data={"duplicates": "last"})


@pytest.mark.parametrize("days", [30, 65_745])
def test_no_job_is_drafted_from_a_mistyped_date(tmp_path, days):
    job_of(tmp_path, *night(20, {2: days}))
    with pytest.raises(InputError, match=r"Stray time: .*1.csv, line 4"):
        draft([str(tmp_path / "data")], [])


def test_a_spike_does_not_change_the_draft(tmp_path):
    rows = shops(6, 120).assign(visits=lambda rows: rows.sales.round(-1) + np.arange(len(rows)) % 50)
    rows = rows[["shop", "day", "visits", "sales"]]
    job_of(tmp_path, rows)
    sound = draft([str(tmp_path / "data")], [])
    rows.loc[100, "sales"] = 999_999_999
    job_of(tmp_path, rows)
    assert draft([str(tmp_path / "data")], []) == sound


def test_a_closure_an_early_series_and_a_vouched_time_are_not_stray(tmp_path):
    def end(*frames, **sections):
        prepared = prepared_of(tmp_path, *frames, **sections)
        return prepared.step.show(prepared.last_time)

    assert end(*night(20, dict.fromkeys(range(20), 30))) == "2024-03-30"
    earlier, last = night(20, {})
    assert end(earlier, last[:1]) == "2024-02-28"
    assert end(*night(1, {0: 3})) == "2024-03-03"
    assert end(*night(20, {2: 30}), data={"outliers": "keep"}) == "2024-03-30"
    with pytest.raises(InputError, match="and 15 more"):
        end(*night(20, dict.fromkeys(range(20), 65_745)))
