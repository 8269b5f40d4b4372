"""`predict --explain` splits each forecast into parts that add up, and `plot` draws them with the inputs."""

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import assert_close, shardfit, write_job
from trainer.errors import InputError
from trainer.forecasts import explaining
from trainer.serving.served import Served

COLUMNS = {"series": "shop", "time": "day", "target": "sold", "features": "sold"}


def job_with(known_future, length=6, window=None, **columns):
    window = {"length": length, "horizon": 2, "min_length": 0} | (window or {})
    return trainer.Job(columns=COLUMNS | {"known_future": known_future} | columns, window=window)


@pytest.mark.parametrize("seed", range(5))
def test_usual_values_are_the_median_and_the_commonest_of_the_steps_that_the_series_has(seed):
    draw = np.random.RandomState(seed)
    sold, price = (np.where(draw.rand(30, size) < 0.3, np.nan, draw.rand(30, size)) for size in (9, 11))
    sold[:, -1] = 1
    columns = {"sold": sold, "price": price, "deal": draw.choice(["", "a", "b"], (30, 11)).astype(object)}
    job = job_with(["price", "deal"], 9, types={"deal": "category"})
    prices, deals = (explaining.as_usual(job, columns, name) for name in ("price", "deal"))
    for row, has in enumerate(~np.isnan(sold)):
        median = pd.Series(price[row, :9][has]).quantile(interpolation="lower")
        np.testing.assert_equal(prices[row], np.append(price[row, :9], median + 0 * price[row, 9:]))
        before = list(columns["deal"][row, :9][has])
        assert list(deals[row]) == [*columns["deal"][row, :9], *[max(before, key=before.count)] * 2]


def test_a_new_series_goes_by_its_plan_an_old_one_by_its_recent_past_and_a_list_is_usually_empty():
    job = job_with(["price", "tags"], 500, types={"tags": "category_list"})
    tags = np.empty((2, 502), object)
    tags.fill(["a"])
    columns = {"sold": np.array([[np.nan], [1]]).repeat(500, 1), "tags": tags}
    columns["price"] = np.array([[np.nan] * 500 + [4, 5], [1] * 400 + [2] * 100 + [3, 3]])
    assert explaining.as_usual(job, columns, "price")[:, -2:].tolist() == [[4, 4], [2, 2]]
    assert explaining.as_usual(job, columns, "tags")[0, -3:].tolist() == [["a"], [], []]


@pytest.mark.parametrize("names", [["a", "b", "c"], ["c", "a", "b"]])
def test_two_inputs_share_what_they_add_together_and_nothing_else_acts_where_nothing_sells(names):
    def ask(columns, holidays):
        a, b, c, is_open = (columns[name][:, -2:] for name in ("a", "b", "c", "open"))
        return {"point": (is_open * (100 + 10 * a + 20 * b + 8 * a * b + 5 * c + 3 * holidays))[..., None, None]}

    job = job_with(names, available="open", holidays="US")
    ahead = {"a": [1, 1], "b": [1, 1], "c": [0, 0]}
    columns = {name: np.array([[0.0] * 6 + each]) for name, each in ahead.items()}
    columns |= {"sold": np.ones((1, 6)), "open": np.array([[1.0] * 7 + [0]])}
    usual, *effects = explaining.with_parts(job, ask, columns)[explaining.PARTS][0, :, 0].T.tolist()
    assert usual == [100, 100]
    expected = {"a": [14, 0], "b": [24, 0], "c": [0, 0], "open": [0, -100], "holidays": [3, 0]}
    assert dict(zip(explaining.effect_names(job), effects, strict=True)) == expected


def test_a_column_that_is_named_holidays_keeps_its_own_effect():
    assert explaining.effect_names(job_with("holidays", holidays="US")) == ("holidays", "holidays_")


DAYS = pd.date_range(end="2024-07-07", periods=900)  # The last seven are planned, and have Independence Day.


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    """A deal adds 40, a degree 3, a fair 25 and a holiday takes 60."""
    import holidays

    draw, size = np.random.RandomState(0), 4 * len(DAYS)
    frame = pd.DataFrame({"shop": np.repeat(list("abcd"), len(DAYS)), "day": np.tile(DAYS, 4)})
    frame = frame.assign(deal=draw.rand(size) < 0.25, heat=draw.uniform(10, 20, size), open=1).astype({"deal": int})
    frame[r"$\event$"] = np.where(draw.rand(size) < 0.25, "fair", "")
    is_holiday = frame.day.isin(pd.to_datetime(list(holidays.US(years=[2022, 2023, 2024]))))
    effects = {"deal": 40 * frame.deal, "heat": 3 * (frame.heat - 15), r"$\event$": 25 * (frame[r"$\event$"] != "")}
    effects = pd.DataFrame(effects | {"holidays": -60 * is_holiday})
    is_ahead = frame.day > DAYS[-8]
    frame["sold"] = (200 + effects.sum(axis=1) + draw.randn(size)).mask(is_ahead)
    columns = {"known_future": list(effects)[:3], "types": {r"$\event$": "category"}, "holidays": "US"}
    job = write_job(
        folder := tmp_path_factory.mktemp("explain"),
        {"data/a.csv": frame.to_csv(index=False)},
        columns=COLUMNS | columns | {"available": "open"},
        window={"length": 56, "horizon": 7},
        split={"validation": "28d", "test": "14d"},
        model={"kind": "trees", "quantiles": [0.1, 0.9]},
        forecast={"totals": [[]]},
    )
    trainer.train(job)
    return job, folder, effects[is_ahead], trainer.predict(job, explain=True)


@pytest.mark.slow
def test_the_parts_come_after_the_plain_forecast_and_add_up_to_it(shops):
    job, _, _, found = shops
    plain = trainer.predict(job)
    pd.testing.assert_frame_equal(found[list(plain)], plain)
    parts = ["sold:usual", *(f"sold:effect:{name}" for name in ("deal", "heat", r"$\event$", "open", "holidays"))]
    assert list(found) == [*plain, *parts] and set(found.level) == {"series", "total"}
    assert_close(found[parts].sum(axis=1), found.sold, 1e-6)


@pytest.mark.slow
def test_the_effects_are_those_that_the_data_was_made_with(shops):
    _, _, effects, found = shops
    series, total = found[found.level == "series"], found[found.level == "total"]
    np.testing.assert_allclose(series["sold:usual"], 200, atol=8)
    for name, expected in effects.items():
        assert expected.abs().max() > 10
        misses = np.abs(series[f"sold:effect:{name}"].to_numpy() - expected.to_numpy())
        assert misses.mean() < expected.abs().max() / 8 and misses.max() < 15  # Trees miss a lone day by up to 10.
        np.testing.assert_allclose(total[f"sold:effect:{name}"], expected.to_numpy().reshape(4, 7).sum(0), atol=30)


@pytest.mark.slow
def test_a_plan_and_the_test_part_are_explained_too(shops):
    job = shops[0]
    plan = pd.DataFrame({"shop": ["a"], "day": DAYS[-1:], "open": [0]})
    closed = trainer.predict(job, plan=plan, explain=True).iloc[6]
    assert closed["sold:effect:open"] == -closed["sold:usual"] < -190 and closed["sold"] == 0
    tested = trainer.predict(job, part="test", explain=True)
    assert_close(tested.filter(regex="usual|effect").sum(axis=1), tested.sold, 1e-6)


@pytest.mark.slow
def test_the_model_is_asked_once_without_it_and_twice_for_each_input_with_it(shops, monkeypatch):
    asked, answer = [], Served._answer
    monkeypatch.setattr(Served, "_answer", lambda *given: asked.append(1) or answer(*given))
    plan = pd.DataFrame({"day": DAYS[-1:], "deal": [1]})  # which no cached forecast has
    trainer.predict(shops[0], plan=plan)
    assert len(asked) == 1
    trainer.predict(shops[0], plan=plan, explain=True)
    assert len(asked) <= 1 + 2 * 5


@pytest.mark.slow
def test_what_cannot_be_explained_is_refused(shops):
    job, folder, _, _ = shops
    with pytest.raises(InputError, match="--samples"):
        trainer.predict(job, explain=True, samples=3)
    assert "leave out --explain" in shardfit("predict", folder / "job.yaml", "--issue", "--explain", status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["b", "total"])
def test_plot_draws_the_inputs_and_the_parts(shops, name, tmp_path):
    job, folder, _, found = shops
    rows = found[found.shop == "b"] if name == "b" else found[found.level == "total"]
    inputs = ["deal", "heat", r"$\event$", "open"]
    assert [each.get_title("left") for each in trainer.plot(job, name).axes[1:]] == inputs
    figure = trainer.plot(job, name, explain=True)
    series, effects, _, heat, *_ = figure.axes
    np.testing.assert_allclose(series.lines[-1].get_ydata(), rows["sold:usual"])
    np.testing.assert_allclose([bar.get_height() for bar in effects.containers[1]], rows["sold:effect:heat"], atol=1e-4)
    assert effects.patches[0].get_width() == pytest.approx(0.8)
    data = pd.read_csv(folder / "data/a.csv")
    expected = data[(data.shop == name) | (name == "total")].groupby("day").heat.mean()
    np.testing.assert_allclose(heat.lines[0].get_ydata(), expected[-98:], 1e-6)
    figure.savefig(tmp_path / "figure.png")
