"""Told the horizon, `init` drafts a forecast whose every part has examples."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from tests.support.drafts import drafted, panel
from trainer import InputError, Job
from trainer.api import frames
from trainer.drafting import sampling


def shops(count=6, items=5, days=60):
    """A key of two plain numbers, beside other whole numbers."""
    keys = [range(count), range(items), pd.date_range("2023-01-01", periods=days)]
    rows = pd.MultiIndex.from_product(keys, names=["shop", "article", "date"]).to_frame(index=False)
    draw = np.random.RandomState(0)
    measured = {"taken": 500, "visitors": 900, "offer": 2}
    rows = rows.assign(**{name: draw.randint(most, size=len(rows)) for name, most in measured.items()})
    return rows.assign(floor=rows.shop % 3 * 10.5)


def test_hundreds_of_short_series_hold_out_little_more_than_a_horizon_each(tmp_path):
    job, examples = drafted(tmp_path, panel([20, 48, 80] * 100, "MS"), "window.horizon=18")
    assert (job.columns.series, job.columns.time, job.columns.target) == (("unique_id",), ("ds",), ("y",))
    assert (job.window.length, job.window.min_length, job.window.season) == (80, 1, 12)
    assert (job.split.test, job.split.validation, examples["test"]) == ("18steps", "18steps", 300)
    assert (job.model.kind, job.model.quantiles, job.columns.minimum) == ("auto", (0.1, 0.5, 0.9), {})
    assert job.model.calibrate and job.train.refit


@pytest.mark.parametrize(("length", "parts"), [(144, 3), (48, 3), (36, 2), (25, 2), (24, 1), (13, 1)])
def test_one_short_series_gives_up_the_test_part_and_then_validation(tmp_path, length, parts):
    job, examples = drafted(tmp_path, panel([length], "MS").drop(columns="unique_id"), "window.horizon=12")
    assert [count > 0 for count in examples.values()] == [True, parts > 1, parts > 2]
    assert job.model.calibrate == job.train.refit == (parts > 1)


@pytest.mark.parametrize("seed", range(12))
def test_any_panel_leaves_examples_in_each_part_that_is_drafted(tmp_path, seed):
    draw = np.random.RandomState(seed)
    horizon, lead = draw.choice([1, 3, 14]), draw.choice([1, 1, 4])
    lengths = [horizon + lead + draw.choice([3, 20, 200]), *draw.randint(2, 60, draw.choice([0, 2, 40]))]
    rows = panel(lengths, draw.choice(["h", "D", "W", "QS", "B"]))
    rows.loc[(draw.rand(len(rows)) < 0.1) & (rows.index > 0) & (rows.ds < rows.ds.max()), "y"] = np.nan
    drafted(tmp_path, rows.sample(frac=1, random_state=seed), f"window.horizon={horizon}", f"window.lead={lead}")


def test_the_plan_shows_the_target_the_horizon_and_what_is_known_ahead(tmp_path):
    rows = shops().drop(columns="visitors")
    job, _ = drafted(tmp_path, rows.assign(taken=rows.taken.mask(rows.date > "2023-02-22")))
    assert (job.columns.series, job.columns.target, job.window.horizon) == (("shop", "article"), ("taken",), 7)
    assert (job.columns.features, job.columns.known_future) == (("taken",), ("offer",))
    assert job.columns.static == ("shop", "article", "floor")


def test_without_a_plan_nothing_is_known_ahead_and_the_target_is_asked_for(tmp_path):
    with pytest.raises(InputError, match=r"predict: taken, visitors, offer\. Add --set columns\.target=NAME"):
        drafted(tmp_path, shops(), "window.horizon=7")
    job, _ = drafted(tmp_path, shops(), "window.horizon=7", "columns.target=taken")
    assert (job.columns.features, job.columns.known_future) == (("taken", "visitors", "offer"), ())


@pytest.mark.parametrize("filing", ["shop", "date", "sorted"])
def test_the_draft_does_not_depend_on_the_filing_or_on_the_first_rows(tmp_path, monkeypatch, filing):
    rows = shops(days=200)
    rows.loc[len(rows) - 1, "taken"] = -1
    expected = Job.model_validate(frames.drafted({"columns": {"target": "taken"}, "window": {"horizon": 7}}, rows))
    monkeypatch.setattr(sampling, "_CELLS", 0)
    files = rows if filing == "sorted" else {f"{at:03d}": part for at, (_, part) in enumerate(rows.groupby(filing))}
    job, _ = drafted(tmp_path, files, "columns.target=taken", "window.horizon=7")
    assert (job.columns, job.window, job.split) == (expected.columns, expected.window, expected.split)
    assert (job.columns.series, job.columns.minimum) == (("shop", "article"), {})


def test_of_very_many_files_neighbours_are_read_up_to_the_last(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_FILES", 16)
    days = {f"{day:%Y%m%d}": part for day, part in panel([90, 90]).groupby("ds")}
    job, _ = drafted(tmp_path, days, "window.horizon=3")
    assert (job.window.length, job.window.season) == (90, 7)


@pytest.mark.parametrize("files", [4, 16])
def test_the_split_is_the_same_when_only_some_of_the_days_are_read(tmp_path, monkeypatch, files):
    days = {f"{day:%Y%m%d}": part for day, part in panel([90] * 30).groupby("ds")}
    (tmp_path / "all").mkdir(), (tmp_path / "some").mkdir()
    whole, _ = drafted(tmp_path / "all", days, "window.horizon=7")
    monkeypatch.setattr(sampling, "_FILES", files)
    partly, _ = drafted(tmp_path / "some", days, "window.horizon=7")
    assert partly.split == whole.split and whole.split.validation and whole.split.test


@pytest.mark.parametrize(
    ("freq", "season", "calendar"),
    [
        ("15min", 96, ("hour",)),
        ("h", 24, ("hour", "weekday")),
        ("B", 5, ("weekday", "monthday", "yearday")),
        ("QE", 4, ()),
    ],
)
def test_the_season_and_the_calendar_follow_the_step(tmp_path, freq, season, calendar):
    job, _ = drafted(tmp_path, panel([600 if freq != "QE" else 60], freq), "window.horizon=4")
    assert (job.window.season, job.columns.calendar) == (season, calendar)
    assert (job.window.step == "observed") == (freq == "B")


@pytest.mark.parametrize("season", [None, 4, 12, 52])
def test_the_season_of_counted_steps_is_found_in_the_target(tmp_path, season):
    draw, steps = np.random.RandomState(0), np.arange(400)
    pattern = draw.normal(0, 3, season)[steps % season] if season else 0
    rows = pd.DataFrame({"t": steps, "y": (draw.normal(size=400).cumsum() + pattern).round(3)})
    assert drafted(tmp_path, rows, "window.horizon=4")[0].window.season == season


def test_what_the_user_sets_is_not_contradicted(tmp_path):
    settings = ("window.horizon=7", "model.kind=forecaster", "train.loss=poisson", "split.test=0")
    job, examples = drafted(tmp_path, panel([400] * 3), *settings)
    assert (job.model.quantiles, job.model.calibrate, job.window.length, examples["test"]) == ((), False, 24, 0)


def test_each_choice_has_its_reason(tmp_path):
    drafted(tmp_path, panel([400] * 3), "window.horizon=7")
    lines = (tmp_path / "job.yaml").read_text().splitlines()
    bare = [line for above, line in pairwise(lines) if "#" not in above + line and line[:1] == " "]
    assert [line.split(":")[0].strip() for line in bare] == ["files", "horizon"]


@pytest.mark.parametrize("spelling", ["%-m/%-d/%y", "%Y-%m-%d", "%Y", "d_%-j"])
def test_a_column_for_each_time(tmp_path, spelling):
    times = pd.date_range("1990-01-01", periods=30, freq="YS" if spelling == "%Y" else "D").strftime(spelling)
    places = pd.DataFrame({"province": [None, "North", "South", None], "country": list("XYYZ")})
    rows = places.join(pd.DataFrame(np.random.RandomState(0).randint(9, size=(4, 30)), columns=times))
    job, examples = drafted(tmp_path, rows, "window.horizon=2")
    assert (job.data.wide, job.columns.series, job.columns.target) == ("time", ("province", "country"), ("value",))
    assert (job.window.length, examples["test"]) == (30, 4 * 3)


def test_a_column_for_each_series(tmp_path):
    rows = panel([60] * 3).pivot(index="ds", columns="unique_id", values="y").reset_index()
    job, _ = drafted(tmp_path, rows, "window.horizon=2")
    assert (job.data.wide, job.columns.series, job.columns.time) == ("series", ("series",), ("ds",))
    job, _ = drafted(tmp_path, rows, "window.horizon=2", "columns.target=s1")
    assert (job.data.wide, job.columns.features) == (None, ("s0", "s1", "s2"))
    rows.columns = ["ds", "Oslo", "Lima", "Pune"]
    with pytest.raises(InputError, match=r"--set data\.wide=series"):
        drafted(tmp_path, rows, "window.horizon=2")
    job, examples = drafted(tmp_path, rows.assign(note="a"), "window.horizon=2", "data.wide=series")
    assert (job.columns.keep, examples["test"]) == (("note",), 3 * 8)


def test_a_wrapped_header(tmp_path):
    job, _ = drafted(tmp_path, panel([30, 30]).set_axis(["Site\nid", "Date\n(UTC)", "y"], axis=1))
    assert (job.columns.series, job.columns.time) == (("Site id",), ("Date (UTC)",))


@pytest.mark.parametrize(
    ("freq", "spelt", "season"),
    [
        ("W-MON", {"t": "%G%V"}, 52),
        ("W-MON", {"yearweek": "%G%V"}, 52),
        ("W-MON", {"year": "%G", "week": "%-V"}, 52),
        ("D", {"at": "%Y-%m-%dT%H:%M:%S%z"}, 7),
        ("D", {"timestamp": "%s"}, 7),
    ],
)
def test_weeks_and_local_days_have_no_gaps(tmp_path, freq, spelt, season):
    rows = panel([300, 300], freq)
    times = rows.pop("ds").dt.tz_localize("Europe/Berlin")
    job, _ = drafted(tmp_path, rows.assign(**{name: times.dt.strftime(each) for name, each in spelt.items()}))
    assert (job.columns.time, job.window.season, job.window.length) == (tuple(spelt), season, 300)


def test_a_series_that_ended_long_ago_does_not_stretch_the_parts(tmp_path):
    rows = pd.concat([panel([100]), panel([100], end="2020-01-01").assign(unique_id="ended")])
    job, _ = drafted(tmp_path, rows, "window.horizon=7")
    assert (job.columns.series, job.window.length, job.split.test) == (("unique_id",), 100, "15steps")


def test_a_series_that_has_just_begun_is_told_from_a_long_one(tmp_path):
    job, _ = drafted(tmp_path, panel([1000, 3]).rename(columns={"unique_id": "product"}), "window.horizon=7")
    assert job.columns.series == ("product",)


def test_a_plan_that_is_mostly_blank_is_known_ahead(tmp_path):
    rows = panel([100] * 3)
    rows = rows.assign(offer=np.where(rows.index % 9, "", "tv"), y=rows.y.mask(rows.ds > "2023-12-24"))
    assert drafted(tmp_path, rows, "window.horizon=7")[0].columns.known_future == ("offer",)


def test_times_without_a_step_are_refused_with_a_way_out(tmp_path):
    rows = panel([200])
    rows["ds"] += pd.to_timedelta(np.random.RandomState(0).randint(80_000, size=200), "s")
    with pytest.raises(InputError, match=r"no one step.*window\.step=observed"):
        drafted(tmp_path, rows, "window.horizon=7")
    assert drafted(tmp_path, rows, "window.horizon=7", "window.step=observed")[0].window.length == 200


def test_a_pretrained_model_is_drafted_no_input_that_it_does_not_use(tmp_path):
    job, _ = drafted(tmp_path, shops(), "window.horizon=7", "columns.target=taken", "model.kind=pretrained")
    assert (job.columns.features, job.columns.static, job.columns.calendar) == (("taken", "visitors", "offer"), (), ())


@pytest.mark.parametrize(("size", "loss", "per_series"), [(3, "nse", False), (100, None, True)])
def test_a_simulation_shares_one_scale_unless_its_series_differ_too_much(tmp_path, size, loss, per_series):
    draw, days = np.random.RandomState(0), pd.date_range("2024-01-01", periods=200)
    frame = pd.DataFrame({"basin": np.repeat(["a", "b"], 200), "day": np.tile(days, 2), "rain": draw.rand(400)})
    frame["flow"] = (frame["rain"] + draw.rand(400)) * np.repeat([1, size], 200)
    job, _ = drafted(tmp_path, {"rivers": frame}, "columns.target=flow", "window.lead=0")
    assert (job.train.loss, job.scaling.per_series) == (loss, per_series)
