"""Rolling origins: their times, their scores against pandas, and that nothing later reaches a forecast."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import assert_close, log_lines, shardfit
from tests.support.pages import words
from tests.support.stations import day, deliver, job_at, job_file, rows
from trainer import InputError, RetryableError
from trainer.recipes.backtest import backtest
from trainer.recipes.backtest_steps import Rolling
from trainer.recipes.session import Options
from trainer.report import plots

FORECAST = {
    "columns": {"features": ["flow", "state"], "types": {"state": "category"}},
    "window": {"length": 8, "lead": 1, "horizon": 4},
    "split": {"validation": 0.2, "max_examples": 2},  # which caps validation, and no origin's forecasts
    "model": {"quantiles": [0.1, 0.9], "calibrate": True},
    "train": {"epochs": 1},
}
PLAN = {"origins": 3, "every": "7d", "fit_once": False}
TABLE = rows(0, 100)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backtest")
    deliver(folder, "a.csv", TABLE)
    return folder, *trainer.backtest(job_at(folder, **FORECAST), 3, every="7d")


def test_each_series_is_forecast_from_each_origin_and_nothing_is_published(done):
    folder, result, table = done
    assert [each["origin"] for each in result["origins"]] == [day(81), day(88), day(95)]
    assert list(table) == ["station", "date", "step", "flow", "flow_actual", *(f"flow:q0.{n}" for n in "159"), "origin"]
    assert len(table) == len(table.drop_duplicates(["origin", "station", "step"])) == 3 * 3 * 4
    assert (table.date - table.origin).dt.days.tolist() == table.step.tolist()
    assert sorted(path.name for path in (folder / "output").iterdir()) == ["backtests", "cache", "shardfit-job.json"]


def test_the_scores_are_those_of_the_forecasts(done):
    _, result, table = done
    table = table.assign(error=table.flow.astype(float) - table.flow_actual)
    table["size"] = table.error.abs()
    past = TABLE.assign(date=pd.to_datetime(TABLE.date), change=TABLE.groupby("station").flow.diff(7).abs())
    scales = {origin: past[past.date <= origin].groupby("station").change.mean() for origin in table.origin.unique()}
    table["scaled"] = table["size"] / [scales[each.origin][each.station] for each in table.itertuples()]
    for scores, part in zip(
        [result, *result["origins"]], [table, *(each for _, each in table.groupby("origin"))], strict=True
    ):
        skills = [1 - (each.error**2).mean() / each.flow_actual.var(ddof=0) for _, each in part.groupby("station")]
        expected = {"mae": part["size"].mean(), "bias": part.error.mean(), "mase": part.scaled.mean()}
        expected |= {"coverage": part.flow_actual.between(part["flow:q0.1"], part["flow:q0.9"]).mean()}
        expected |= {"median_nse": np.median(skills)}
        assert {name: scores["test"][name] for name in expected} == pytest.approx(expected, rel=1e-4, abs=1e-4)
    assert result["test"]["per_step"]["mae"] == pytest.approx(table.groupby("step")["size"].mean().tolist(), rel=1e-4)
    assert result["test"]["per_series"]["B"]["bias"] == pytest.approx(
        table.error[table.station == "B"].mean(), abs=1e-4
    )
    assert result["baseline"]["mae"] == pytest.approx(np.mean([each["baseline"]["mae"] for each in result["origins"]]))


def test_later_rows_change_no_earlier_forecast(done, tmp_path):
    later = TABLE.date > day(81)
    deliver(tmp_path, "a.csv", TABLE.assign(flow=TABLE.flow.mask(later, 1000), state=TABLE.state.mask(later, "new")))
    _, changed = trainer.backtest(job_at(tmp_path, **FORECAST), 3, every="7d", fit_once=True)
    first = (changed.origin == day(81), ["flow", "flow:q0.1", "flow:q0.9"])
    pd.testing.assert_frame_equal(changed.loc[first], done[2].loc[first])
    assert not np.allclose(changed.flow, done[2].flow)


@pytest.mark.slow
def test_a_stopped_backtest_goes_on_at_its_origin(done, tmp_path, monkeypatch):
    deliver(tmp_path, "a.csv", TABLE)
    job, fitted, fits = job_at(tmp_path, **FORECAST), Rolling._model, []

    def counted(*given):
        fits.append(given[1])
        if fits == [1, 2]:
            raise RetryableError("lost")
        return fitted(*given)

    monkeypatch.setattr(Rolling, "_model", counted)
    with pytest.raises(RetryableError):
        backtest(job, PLAN, Options("b"))
    with pytest.raises(InputError, match="origins was 3"):
        backtest(job, PLAN | {"origins": 2}, Options("b"))
    assert backtest(job, PLAN, Options("b"))["test"]["mae"] == pytest.approx(done[1]["test"]["mae"])
    assert fits == [1, 2, 2, 3]


def test_a_job_without_a_lead_is_scored_until_the_next_origin(tmp_path):
    deliver(tmp_path, "a.csv", TABLE)
    result, table = trainer.backtest(job_at(tmp_path, split={"validation": day(80)}), 2, fit_once=True)
    assert [each["origin"] for each in result["origins"]] == [day(79), day(89)]
    assert sorted(table.date) == sorted(pd.to_datetime(TABLE.date[TABLE.date >= day(80)]))


@pytest.mark.parametrize(
    ("origins", "every", "message"), [(3, "soon", "--every soon is no duration"), (30, "7d", "At the origin .* fewer")]
)
def test_impossible_origins_are_refused(tmp_path, origins, every, message):
    deliver(tmp_path, "a.csv", TABLE)
    with pytest.raises(InputError, match=message):
        trainer.backtest(job_at(tmp_path, **FORECAST), origins, every=every)


@pytest.mark.slow
def test_two_workers_give_the_same_forecasts(done, tmp_path):
    deliver(tmp_path, "a.csv", TABLE)
    job, to = job_file(tmp_path, tmp_path, **FORECAST), tmp_path / "all.csv"
    run = shardfit("backtest", job, "--origins=3", "--every=7d", "--workers=2", "--to", to)
    assert json.loads(run.stdout)["test"]["pinball"] == pytest.approx(done[1]["test"]["pinball"], rel=1e-3)
    written = pd.read_csv(to)
    assert written.origin.tolist() == done[2].origin.astype(str).tolist()
    assert_close(written.flow, done[2].flow, 1e-4)
    assert sorted(line["round"] for line in log_lines(run.stderr) if "round" in line) == [1, 2, 3]


def test_the_report_shows_each_origin_step_and_series(done):
    _, result, _ = done
    text = words(page := Path(result["report"]).read_text())
    for each in result["origins"]:
        assert f"{each['origin']} 3 {each['test']['mase']:.4g}" in text
    assert re.search(r"Step ahead MASE WAPE Pinball loss Coverage MAE Bias 1 .* each series \(3\)", text)
    assert page.count("<img") == 3 + 1


@pytest.mark.parametrize("settings", [FORECAST, {"train": {"epochs": 1}}, {"train": {"epochs": 1}, "window": None}])
def test_the_report_draws_the_forecasts_that_were_written(tmp_path, monkeypatch, settings):
    deliver(tmp_path, "a.csv", TABLE)
    drawn = []
    for name in ("over_time", "scatter"):
        monkeypatch.setattr(plots, name, lambda *given: drawn.append(given) or "")
    job = job_at(tmp_path, **settings | {"model": settings.get("model", {}) | {"kind": "mlp"}})
    result, table = trainer.backtest(job, 2, every="7d", fit_once=True)
    names = re.findall(r"series:</b> (\w+)", Path(result["report"]).read_text())
    assert sorted(names) == ["A", "B", "C"]
    for name, (observed, predicted, *_) in zip(names, drawn, strict=True):
        theirs = table[table.station == name]
        if job.window:
            assert [list(pd.to_datetime(each.time)) for each in predicted] == [
                list(each.date) for _, each in theirs.groupby("origin")
            ]
            observed = observed.values[np.isin(observed.time, theirs.date.to_numpy("datetime64[D]"))]
            predicted = np.concatenate([each.values for each in predicted])
        np.testing.assert_array_equal([observed, predicted], [theirs.flow_actual, theirs.flow])
