"""`window.min_length`: a forecast for every live series, from what there is."""

import json

import numpy as np
import pandas as pd
import pytest

import trainer
from tests.support import NO_SPLIT, assert_close, losses, shardfit, write_job
from trainer.data.partition import layout
from trainer.data.prepare import prepare
from trainer.recipes.check import check
from trainer.recipes.predict import predict
from trainer.recipes.preview import preview
from trainer.tensorflow_import import keras, tf

DAYS = pd.date_range("2023-01-02", periods=130)
END, LENGTH, HORIZON = 120, 14, 3
COLUMNS = {"series": "id", "time": "t", "target": "y", "features": "y"}


def series(name, days, level=100.0, planned=range(END, END + HORIZON)):
    """Sales that a deal raises by half, then the plan."""
    random, days = np.random.default_rng(list(name.encode())), [*days, *planned]
    deal = (random.random(len(days)) < 0.3) * 1.0
    sold = np.where(np.array(days) < END, level * (1 + deal / 2 + random.normal(0, 0.02, len(days))), np.nan)
    return pd.DataFrame({"id": name, "t": DAYS[days], "y": sold.round(5), "deal": deal})


def shops():
    return pd.concat(
        [
            *(series(f"old{index}", range(END), 50 * 2**index) for index in range(5)),
            series("new", range(END - 3, END), 20),
            series("young", range(END - 9, END), 30),
            series("holed", [day for day in range(END) if day not in (END - 2, END - 4) and day % 11]),
            series("late", range(END - 2)),
            series("unplanned", range(END), planned=()).assign(
                deal=lambda rows: rows.deal.mask(rows.t == DAYS[END - 1], 1)
            ),
            series("gone", range(40), planned=()),
        ]
    )


def job_of(folder, table, columns=None, window=None, **sections):
    return write_job(
        folder,
        {"data/a.csv": table.to_csv(index=False)},
        columns=COLUMNS | {"known_future": "deal"} | (columns or {}),
        window={"length": LENGTH, "min_length": 1, "horizon": HORIZON} | (window or {}),
        **{"train": {"epochs": 6, "batch_size": 32, "learning_rate": 0.01}} | sections,
    )


def forecast(job, folder, **options):
    result = predict(job, str(folder / "out.csv"), **options)
    return pd.read_csv(folder / "out.csv"), result


def serve(folder, **columns):
    signature = tf.saved_model.load(str(folder / "output/models/1")).signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    return signature(**{name: tf.constant(values, specs[name].dtype) for name, values in columns.items()})["y"].numpy()


@pytest.fixture(scope="module", params=["forecaster", "lstm", "mlp"])
def trained(request, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp(request.param), request.param
    job = job_of(
        folder,
        shops(),
        {"fill": {"deal": 8}, "calendar": "weekday"},
        model={"kind": kind, "units": 16},
        scaling={"per_series": kind != "forecaster"},
    )
    return job, folder, trainer.train(job)


def test_every_live_series_is_forecast_for_the_same_times(trained, caplog, monkeypatch):
    job, folder, summary = trained
    table, result = forecast(job, folder, left_out=str(folder / "left.csv"))
    live = sorted(set(shops().id) - {"gone"})
    assert table.series.tolist() == np.repeat(live, HORIZON).tolist()
    assert pd.to_datetime(table.time).tolist() == list(DAYS[END : END + HORIZON]) * len(live)
    assert (result["not_predicted"], result["ended"]) == (1, 1)
    assert pd.read_csv(folder / "left.csv").series.tolist() == ["gone"]
    late, no_plan, plan, ended = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert "only 7 series have 'y'" in late and "4 of 32 values of 'deal' have not arrived" in no_plan
    assert "1 series ('unplanned'): 'deal' is unknown" in plan and "1 series ('gone'): ended" in ended
    assert summary["test"]["mae"] < 0.5 * summary["baseline"]["mae"]

    new = table[table.series == "new"].y.to_numpy()
    expected = 20 * (1 + shops().query("id == 'new'").deal.to_numpy()[-HORIZON:] / 2)
    assert new.mean() == pytest.approx(expected.mean(), rel=0.25)

    monkeypatch.setattr(layout, "BLOCK_ROWS", 1)
    monkeypatch.setattr(layout, "PARTITION_ROWS", 60)
    assert_close(forecast(job, folder)[0], table, 1e-5)


def test_the_saved_model_takes_nan_for_absent_steps(trained):
    job, folder, summary = trained
    table, times = forecast(job, folder)[0], DAYS[END - LENGTH : END + HORIZON]
    names = table.series.unique().tolist()
    wide = shops().pivot(index="id", columns="t").loc[names]
    columns = {"y": wide.y[times[:LENGTH]].to_numpy(), "deal": wide.deal[times].to_numpy()}
    columns |= {"t": np.tile(times.as_unit("s").astype(int), (len(names), 1))} | (
        {"id": names} if job.scaling.per_series else {}
    )
    assert_close(serve(folder, **columns).ravel(), table.y, 1e-4)
    assert np.isnan(serve(folder, **columns | {"y": columns["y"] * np.nan})).all()

    test = forecast(job, folder, part="test")[0]
    assert test.y_actual.isna().any() and "young" in set(test.series)
    assert (test.y - test.y_actual).abs().mean() == pytest.approx(summary["test"]["mae"], rel=1e-4)


def test_the_forecaster_is_free_of_scale(tmp_path):
    table = pd.concat([series(f"s{index}", range(END), 1000 / 10**index, planned=()) for index in range(2)])
    job = job_of(tmp_path, table, {"known_future": None}, model={"kind": "forecaster", "units": 8}, train={"epochs": 1})
    trainer.train(job)
    past = np.array([[np.nan] * (LENGTH - 4) + [800, np.nan, 900, 850], [np.nan] * (LENGTH - 1) + [700]])
    assert_close(serve(tmp_path, y=past / 1000) * 1000, serve(tmp_path, y=past), 1e-3)


@pytest.mark.slow
def test_without_masks_a_series_that_left_the_plan_is_not_forecast_with_its_last_deal(tmp_path, caplog):
    table = shops().query("id in ('old0', 'old1', 'unplanned')")
    table.loc[(table.id == "old1") & (table.t == DAYS[END + 1]), "deal"] = None
    window, model = {"min_length": None, "step": "1d"}, {"kind": "mlp", "units": 4}
    job = job_of(tmp_path, table, {"fill": 8}, window, data={"gaps": "fill"}, model=model, train={"epochs": 1})
    trainer.train(job)
    caplog.clear()
    assert set(forecast(job, tmp_path)[0].series) == {"old0", "old1"}
    unknown, carried = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert unknown.startswith("No prediction for 1 series ('unplanned'): 'deal' is unknown")
    assert carried.startswith("Predicted for 1 series ('old1'): columns.fill carried 'deal'")
    assert np.isnan(serve(tmp_path, y=[[1] * LENGTH], deal=[[1] * LENGTH + [np.nan] * HORIZON])).all()


def test_a_long_window_over_short_series_fills_neither_the_cache_nor_a_block(tmp_path):
    table = pd.DataFrame({"id": np.repeat(np.arange(300), 5), "t": np.tile(np.arange(5), 300), "y": np.arange(1500)})
    job = job_of(tmp_path, table, {"known_future": None}, {"length": 512, "horizon": 1}, split=NO_SPLIT)
    prepared = prepare(job)
    assert prepared.row_counts["examples"]["train"] == 300 * 4
    assert sum(len(prepared.cache.block(*block)) for block in prepared.blocks) < 1.1 * len(table)
    assert max(len(prepared.frame(block)) for block in range(len(prepared.blocks))) == prepared.block_rows < 9000


def test_classes_categories_lists_and_positions(tmp_path):
    files = {
        "data/a.csv": "kind,lots,y\np,1|2,lo\nq,3,\np,,hi\n",
        "data/b.csv": "kind,lots,y\nq,7,hi\np,8,lo\nq,9,lo\n",
    }
    types = {"kind": "category", "lots": "number_list", "y": "category"}
    job = write_job(
        tmp_path,
        files,
        data={"list_separator": "|"},
        columns={"target": "y", "features": ["kind", "lots"], "types": types},
        window={"length": 2, "min_length": 1, "horizon": 2},
        split=NO_SPLIT,
    )
    assert [(each["inputs"], each["target"]["y"]) for each in preview(job)] == [
        ({"kind": [None, "p"], "lots": [[], [1, 2]]}, [None, "hi"]),
        ({"kind": [None, "q"], "lots": [[], [7]]}, ["lo", "lo"]),
    ]
    [(inputs, target)] = trainer.dataset(
        job.model_copy(update={"train": job.train.model_copy(update={"shuffle": False})})
    )
    assert (inputs["kind"].numpy().tolist(), target.numpy().tolist()) == ([[1, 2], [1, 3]], [[-2, 0], [1, 1]])


def test_no_window_crosses_a_time_that_is_off_the_steps(tmp_path):
    table = pd.DataFrame({"id": "a", "t": [1, 2, 3, 4.5, 5.5, 7.5], "y": [1, 2, 3, 4, 5, 6]})
    job = job_of(tmp_path, table, {"known_future": None}, {"length": 2, "horizon": 1, "step": 1}, split=NO_SPLIT)
    windows = [each["inputs"]["y"] + each["target"]["y"] for each in preview(job, limit=0)]
    assert windows == [[None, 1, 2], [1, 2, 3], [None, 4, 5], [5, None, 6]]
    assert check(job)["warnings"] == []
    job = job_of(
        tmp_path, table.assign(t=table.y * 1.3), {"known_future": None}, {"horizon": 1, "step": 1}, split=NO_SPLIT
    )
    assert "At least 5 rows have too few known steps before them" in check(job)["warnings"][0]


@pytest.mark.slow
def test_two_workers_train_the_same_model(tmp_path):
    summary = trainer.train(job_of(tmp_path, shops(), model={"kind": "forecaster", "units": 8}, train={"epochs": 2}))
    done = shardfit("train", tmp_path / "job.yaml", "--workers=2", f"--set=output={tmp_path / 'two'}")
    assert losses(json.loads(done.stdout)) == pytest.approx(losses(summary), rel=1e-4)


def counting(spec):
    """Predicts the number of known steps, plus the sum of the values."""
    features = spec.inputs["features"]
    known = keras.Input(features.shape[1:], name="features_known")
    return keras.Model([features, known], keras.ops.sum(features + known, axis=1))


def summing(spec):
    return keras.Model(spec.inputs, keras.ops.sum(spec.inputs["features"], axis=1))


@pytest.mark.parametrize(
    ("kind", "columns", "expected"),
    [
        ("counting", {}, 2 + 10 + 20),
        ("summing", {}, 10 + 20),
        ("counting", {"maximum": {"y": 12}}, 12),
        ("counting", {"minimum": {"y": 12}, "defaults": {"y": 15}}, 3 + 12 + 15 + 20),  # the padding takes no default
    ],
)
def test_an_own_model_gets_zeros_and_can_ask_which_steps_are_known(tmp_path, caplog, kind, columns, expected):
    settings = {
        "model": {"kind": f"tests.data.test_masks:{kind}"},
        "scaling": {"method": "none"},
        "train": {"epochs": 0},
    }
    trainer.train(job_of(tmp_path, shops(), {"known_future": None} | columns, {"length": 4, "horizon": 1}, **settings))
    assert serve(tmp_path, y=[[np.nan, 10, np.nan, 20]]) == [[expected]]
    assert any("features_known" in message for message in caplog.messages) == (kind == "summing")


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"model": {"kind": "mlp", "units": 4, "quantiles": [0.1, 0.9]}},
        {"train": {"loss": "poisson", "epochs": 1}},
        {"scaling": {"per_series": True, "method": "minmax", "log": "y"}},
    ],
)
def test_a_series_that_training_never_saw_is_scaled_by_its_own_values_without_masks_too(tmp_path, settings):
    table = shops().query("id.str.startswith('old')")
    usual = {"model": {"kind": "mlp", "units": 4}, "scaling": {"per_series": True}, "train": {"epochs": 1}}
    trainer.train(job_of(tmp_path, table, window={"min_length": None}, **usual | settings))
    rows = table[table.id == "old1"]
    past, deal = rows.y.to_numpy()[END - LENGTH : END], rows.deal.to_numpy()[END - LENGTH :]
    known, smaller = serve(tmp_path, id=["old1", "unseen"], y=[past, past / 10], deal=[deal, deal])
    assert 10 * smaller.mean() == pytest.approx(known.mean(), rel=0.15)
