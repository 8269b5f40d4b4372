"""A backtest's origins, the forecast in use today as the rival, and a simulation's coming days, on generated data."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import trainer
from tests.support import write_job
from tests.support.shops import shops
from trainer.cluster.team import Team
from trainer.data.listing import list_files
from trainer.data.origins import Origins, plan_of
from trainer.data.partitioned import partition
from trainer.errors import InputError
from trainer.forecasts.forecast import Examples, Forecast
from trainer.scoring.evaluate import difference
from trainer.scoring.scorer import Basis, Scorer

TREES = {"kind": "trees", "effort": "quick"}
SALES = {"series": "shop", "time": "day", "target": "sales", "features": "sales"}


def origins(folder, count=None, every=None, at=(), lead=15):
    times = pd.date_range("2023-09-01", "2023-11-01 09:00", freq="h", tz="Europe/Berlin")
    files = {"data/a.csv": pd.DataFrame({"time": times, "price": np.arange(len(times)) % 7}).to_csv(index=False)}
    window = {"length": 24, "lead": lead, "horizon": 24 if lead else 1}
    columns = {"time": "time", "target": "price", "calendar": "hour"}
    job = write_job(folder, files, data={"timezone": "Europe/Berlin"}, columns=columns, window=window)
    found = Origins(job, partition(job, list_files(job), Team()), plan_of(count, every, False, at, None))
    return list(pd.to_datetime(found.times, unit="us", utc=True).tz_convert("Europe/Berlin").strftime("%d %H"))


@pytest.mark.parametrize("every", ["1d", None])
def test_origins_whole_days_apart_lie_at_the_hour_at_which_the_data_ends(tmp_path, every):
    assert origins(tmp_path, 6, every) == [f"{day} 09" for day in range(25, 31)]


def test_other_origins(tmp_path):
    assert origins(tmp_path, 2, "1w") == ["23 09", "30 09"]
    assert origins(tmp_path, 2, "1w", lead=0) == ["18 09", "25 09"]
    assert origins(tmp_path, 2, "5h") == ["30 14", "30 19"]
    assert origins(tmp_path, at=["2023-10-30 07:30", "2023-10-02 12:00"]) == ["02 12", "30 07"]
    with pytest.raises(InputError, match=r"too late.*2023-10-30 19:00"):
        origins(tmp_path, at=["2023-10-31 09:00"])
    with pytest.raises(InputError, match="either"):
        origins(tmp_path, 2, at=["2023-10-02"])


@pytest.mark.slow
def test_a_backtest_stands_beside_the_forecast_in_use(tmp_path):
    frame = shops(12, 100)
    frame["planner"] = (1.2 * frame["sales"]).mask(frame["shop"] == "s03")
    files, columns = {"data/a.csv": frame.to_csv(index=False)}, SALES | {"baseline": "planner"}
    job = write_job(tmp_path, files, columns=columns, window={"length": 14, "horizon": 7}, model=TREES)
    result, found = trainer.backtest(job, at=["2024-03-10", "2024-03-20", "2024-03-31"], refit_every=2)
    assert [(each["origin"], each["fitted"]) for each in result["origins"]] == [
        ("2024-03-10", True),
        ("2024-03-20", False),
        ("2024-03-31", True),
    ]
    baseline, both = result["baseline"], found[found["shop"] != "s03"]
    own = (both["sales"] - both["sales_actual"]).abs().mean()
    assert baseline["name"] == "column 'planner'" and baseline["wape"] == pytest.approx(0.2, rel=1e-4)
    assert baseline["model"]["mae"] == pytest.approx(own, rel=1e-4) and "seasonal lag 7" in baseline["others"]
    assert baseline["difference"]["value"] == pytest.approx(own - 0.2 * both["sales_actual"].mean(), rel=1e-4)
    assert baseline["difference"]["low"] < baseline["difference"]["value"] < baseline["difference"]["high"] < 0
    page = (tmp_path / result["report"]).read_text()
    assert "were named. The model was trained at one in 2." in page and "beyond the noise" in page


def test_the_forecast_in_use_has_no_total_where_it_lacks_a_series(tmp_path):
    frame = shops(4, 100).assign(region=lambda rows: np.where(rows["shop"] < "s02", "north", "south"))
    frame["planner"] = (frame["sales"] + np.where(frame["region"] == "north", 1, 50)).mask(frame["shop"] == "s03")
    columns = SALES | {"baseline": "planner", "series": ["region", "shop"]}
    sections = {"window": {"length": 14, "horizon": 7}, "model": TREES, "forecast": {"totals": [["region"]]}}
    job = write_job(tmp_path, {"data/a.csv": frame.to_csv(index=False)}, columns=columns, **sections)
    assert trainer.train(job)["baseline"]["per_level"]["region"]["mae"] == pytest.approx(2, rel=1e-3)


def test_the_forecast_in_use_is_never_an_input(tmp_path):
    with pytest.raises(InputError, match="remove it from the inputs"):
        write_job(tmp_path, columns=SALES | {"baseline": "p", "known_future": "p"}, window={"length": 7})


@pytest.mark.parametrize("shared_by", ["series", "time"])
def test_the_interval_of_the_difference_covers_a_tie_as_often_as_it_says(shared_by):
    draw, covered = np.random.RandomState(0), []
    series, times = np.divmod(np.arange(15 * 40), 40)
    examples = Examples(series, times, times[:, None], np.zeros((600, 1, 1), "float32"))
    for _ in range(200):
        scorers = [Scorer(Basis(pa.array(list("abcdefghijklmno")), ["y"], np.ones(1), None, 4)) for _ in range(2)]
        for scorer in scorers:
            errors = 9 + draw.randn(600) + draw.randn(15)[series if shared_by == "series" else times // 4]
            scorer.add(Forecast(examples, {"point": errors[:, None, None, None]}))
        found = difference(*scorers)
        covered.append(found["low"] < 0 < found["high"])
    assert 0.91 < np.mean(covered) < 0.99


@pytest.mark.parametrize("min_length", [None, 3])
def test_a_simulation_predicts_every_day_after_the_last_known_target(tmp_path, min_length):
    frame = shops(2, 120).rename(columns={"sales": "rain"})
    unknown = frame["day"] > frame["shop"].map({"s00": "2024-04-22", "s01": "2024-04-26"})
    files = {"data/a.csv": frame.assign(flow=(2 * frame["rain"]).mask(unknown)).to_csv(index=False)}
    columns, window = SALES | {"target": "flow", "features": "rain"}, {"length": 5, "lead": 0, "min_length": min_length}
    trainer.train(job := write_job(tmp_path, files, columns=columns, window=window, model=TREES))
    found = trainer.predict(job)
    assert found[["shop", "day"]].values.tolist() == frame[unknown][["shop", "day"]].values.tolist()
    assert found["flow"].to_numpy() == pytest.approx(2 * frame[unknown]["rain"].to_numpy(), rel=0.2)
